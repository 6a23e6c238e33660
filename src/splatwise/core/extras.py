"""Optional dependencies, which are installed as extras of the package."""

from importlib.util import find_spec

from splatwise.core.errors import InputError

_MODULES = {
    "depth": ["transformers"],
    "heic": ["pillow_heif"],
    "lpips": ["torchmetrics", "huggingface_hub", "safetensors"],
    "map": ["rasterio", "laspy", "lazrs", "pyproj"],
    "masks": ["transformers"],
    "mesh": ["trimesh", "skimage", "xatlas", "fast_simplification", "manifold3d"],
    "poses": ["pycolmap", "cv2", "pyproj"],
    "tensorboard": ["tensorboard"],
    "video": ["av"],
    "viewer": ["viser"],
    "webgpu": ["wgpu"],
}


def missing(extra: str, purpose: str) -> str | None:
    """What to tell the user if the extra is not installed. It is not imported here."""
    for module in _MODULES[extra]:
        if not find_spec(module):
            return f"{purpose} needs {module}: pip install 'splatwise[{extra}]'"
    return None


def require(extra: str, purpose: str) -> None:
    if message := missing(extra, purpose):
        raise InputError(message)
