"""A run's output folder: its model, checkpoint, settings, log and plot."""
