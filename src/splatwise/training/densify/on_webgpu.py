"""Hands the default densifier's constants, cameras and sky to its twin in WGSL."""

import torch

from splatwise.backends.webgpu.densification import DeviceDensifier, SkyViews
from splatwise.backends.webgpu.device import Device
from splatwise.training.background import air
from splatwise.training.background.sky import Sky
from splatwise.training.densify import floaters, sightlines, split

_RULES = {
    name: value
    for module in (air, floaters, sightlines, split)
    for name, value in vars(module).items()
    if name.isupper() and not name.startswith("_")
}


def on_webgpu(device: Device, free_space: floaters.FreeSpace) -> DeviceDensifier:
    viewpoints, sky = free_space.viewpoints, free_space.sky
    assert viewpoints.frusta is not None  # WebGPU trains only through pinholes
    balls = torch.column_stack([viewpoints.eyes, free_space.radii])
    normals = viewpoints.frusta[..., :3].transpose(0, 1)
    return DeviceDensifier(device, _RULES, balls, normals, _views_of(sky) if sky else None)


def _views_of(sky: Sky) -> SkyViews:
    cameras = [thumbnail.camera for thumbnail in sky.thumbnails]
    pixels = torch.cat([torch.column_stack([x.colors, x.free]) for x in sky.thumbnails])
    levels = (255 * pixels).round().byte()  # as they were in the photos
    return SkyViews(sky.centre, sky.scene_radius, sky.pixel_size, cameras, levels)
