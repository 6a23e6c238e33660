"""Densification: adding and pruning Gaussians in training."""
