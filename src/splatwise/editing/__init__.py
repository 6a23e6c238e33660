"""Trimming, placing and filming a trained model."""
