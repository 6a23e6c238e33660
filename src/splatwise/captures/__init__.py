"""Photos and their poses, read from disk."""

from splatwise.captures.capture import Capture, View
from splatwise.captures.loading import load_capture
from splatwise.core.camera import Camera

__all__ = ["Camera", "Capture", "View", "load_capture"]
