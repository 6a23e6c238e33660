"""One training step: render, take the loss, go backward and update."""
