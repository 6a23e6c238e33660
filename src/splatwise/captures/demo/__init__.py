"""A ray-traced capture, so that the demo needs no data."""

from splatwise.captures.demo.capture import write_demo_capture

__all__ = ["write_demo_capture"]
