"""Sky and backdrops: finding them in the photos, and putting them on a distant shell."""
