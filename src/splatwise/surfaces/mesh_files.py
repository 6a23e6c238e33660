"""A mesh in each format, with that format's axes and colours."""

import io
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image
from trimesh.exchange.obj import export_obj
from trimesh.visual.material import PBRMaterial, SimpleMaterial

from splatwise.core.placement import levelled
from splatwise.core.similarity import Array
from splatwise.formats.ply_table import encode_header
from splatwise.surfaces.mesh import Mesh, area_vectors, vertex_normals
from splatwise.surfaces.painting import painted
from splatwise.surfaces.scan import Scan
from splatwise.surfaces.texturing import textured

Files = dict[Path, bytes]  # the first is the one that was named

_Z_TO_Y = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # north becomes -z
_FLOAT32_STEP = 2.0**-23
_JPEG_QUALITY = 92


def _glb(path: Path, scan: Scan, mesh: Mesh) -> Files:
    shape, image = _with_texture(scan, mesh)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    material = PBRMaterial(baseColorTexture=Image.open(jpeg), metallicFactor=0, roughnessFactor=1)
    shape.visual.material = material
    if scan.crs or any(scan.origin):
        shape.metadata = {"origin": scan.origin, "crs": scan.crs}
    return {path: shape.export(file_type="glb", include_normals=True)}


def _obj(path: Path, scan: Scan, mesh: Mesh) -> Files:
    shape, image = _with_texture(scan, mesh)
    library, picture = companions(path)
    white = (255, 255, 255, 255)
    shape.visual.material = SimpleMaterial(
        image, diffuse=white, specular=(0, 0, 0, 255), name=picture.stem
    )
    header = f"origin {' '.join(map(repr, scan.origin))} {scan.crs or ''}"
    text, others = export_obj(shape, return_texture=True, mtl_name=library.name, header=header)
    return {path: text.encode()} | {path.with_name(name): x for name, x in others.items()}


def _stl(path: Path, scan: Scan, mesh: Mesh) -> Files:
    upright = trimesh.Trimesh(levelled(scan.up)(mesh.vertices), mesh.faces, process=False)
    return {path: upright.export(file_type="stl")}


def _ply(path: Path, scan: Scan, mesh: Mesh) -> Files:
    """By hand, as trimesh writes no doubles."""
    places = mesh.vertices + scan.origin
    kind = "<f8" if _FLOAT32_STEP * abs(places).max() > scan.pixel / 100 else "<f4"
    points, normals = (torch.from_numpy(x).float() for x in (mesh.vertices, vertex_normals(mesh)))
    colors = painted(scan, points, normals, _slack(mesh))
    types = dict.fromkeys("xyz", kind) | dict.fromkeys(("red", "green", "blue"), "u1")
    vertices = np.rec.fromarrays([*places.T, *colors.T], dtype=list(types.items()))
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    header = encode_header({"vertex": (types, len(places))}, [f"crs {scan.crs}"] * bool(scan.crs))
    lists = f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    header = header.removesuffix(b"end_header\n") + lists.encode()
    return {path: header + vertices.tobytes() + faces.tobytes()}


ENCODERS: dict[str, Callable[[Path, Scan, Mesh], Files]] = {
    ".glb": _glb,
    ".obj": _obj,
    ".ply": _ply,
    ".stl": _stl,
}


def companions(path: Path) -> list[Path]:
    """An OBJ's material and texture. It names them, and its names cannot hold spaces."""
    stem = re.sub(r"[^\w.-]", "_", path.stem)
    endings = (".mtl", ".png") if path.suffix.lower() == ".obj" else ()
    return [path.with_name(stem + ending) for ending in endings]


def _with_texture(scan: Scan, mesh: Mesh) -> tuple[trimesh.Trimesh, Image.Image]:
    """With y up."""
    texture = textured(scan, mesh, _slack(mesh))

    def upright(vectors: Array) -> Array:
        return np.asarray(levelled(scan.up)(vectors[texture.sources]) @ _Z_TO_Y.T)

    shape = trimesh.Trimesh(
        upright(mesh.vertices),
        texture.faces,
        vertex_normals=upright(vertex_normals(mesh)),
        visual=trimesh.visual.TextureVisuals(uv=texture.uvs),
        process=False,
    )
    return shape, texture.image


def _slack(mesh: Mesh) -> float:
    """Half the side of a usual face, which is about how far decimation may have moved it."""
    return float(np.linalg.norm(area_vectors(mesh), axis=1).mean() ** 0.5 / 2)
