"""The browser page, for a finished model or for one in training."""
