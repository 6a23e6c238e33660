"""Losses on a render."""
