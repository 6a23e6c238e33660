"""Work on a trained model: cropping, filters and transforms, camera paths and videos."""
