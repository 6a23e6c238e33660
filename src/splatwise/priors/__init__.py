"""Depth priors: predicting a map for each photo, and fitting such maps to a capture."""
