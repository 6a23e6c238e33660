"""Structure from motion (SfM): from bare photos or a video to a posed capture.

This imports nothing, so that the solver's process can start without torch.
"""
