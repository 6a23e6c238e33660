"""What networks say of the photos: depth maps, fitted to the capture, and masks of its subject."""
