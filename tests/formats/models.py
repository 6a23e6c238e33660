"""Small models, and how near a format has to bring one back."""

import io
from dataclasses import dataclass, replace
from zipfile import ZIP_DEFLATED, ZipFile

import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import splatwise
from splatwise.captures import Camera
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import Splats, Staging, Viewpoint
from splatwise.formats import save

SURVEY = (512_345.678, 5_400_000.123456789, -3.0)
STAGING = Staging((0.0, 0.6, 0.8), Viewpoint((1.0, 2.0, 3.0), (0.125, 0.0, 0.0), 0.8), True)


@dataclass(frozen=True)
class Kind:
    """A file's name, and the most that its steps can be off by on `scene()`."""

    name: str
    format: str | None = None
    means: float = 0
    axes: float = 0  # entries of the rotation matrix
    log_scales: float = 0
    opacities: float = 0
    sh0: float = 0
    shN: float = 0
    degree: int = 3

    def write(self, folder, splats):
        save(folder / self.name, splats, format=self.format, overwrite=True)
        return folder / self.name


# Half a step of each field. Rotations gather the errors of four components.
_BYTE = 0.5 / 255 + 1e-6
_SPZ = (2**-13, 0.007, 1 / 32, _BYTE, _BYTE / 0.15, 1 / 64)
_SOG = (5e-5, 0.03, 0.01, _BYTE, 0.02, 0.005)
_FLOATS = (0, 1e-6, 1e-6, 1e-6, 0, 0)
KINDS = {
    "ply": Kind("model.ply", degree=4),
    "ply_3dgs": Kind("solid.ply", "ply_3dgs"),
    "npz": Kind("model.npz", degree=4),
    "glb": Kind("model.glb", None, *_FLOATS),
    "gltf": Kind("model.gltf", None, *_FLOATS),
    "compressed": Kind("model.compressed.ply", None, 0.001, 0.007, 0.001, _BYTE, 0.006, 1 / 64),
    "splat": Kind("model.splat", None, 0, 0.03, 1e-6, _BYTE, _BYTE / 0.28, degree=0),
    "spz": Kind("model.spz", None, *_SPZ, degree=4),
    "spz3": Kind("model.spz", "spz3", *_SPZ),
    "sog": Kind("model.sog", None, *_SOG),
    "sog folder": Kind("loose/meta.json", None, *_SOG),
    "png": Kind("folder", "png", 5e-5, 0.03, 0.004, 0.004, 0.006, 0.008, degree=4),
}


def random_splats(count=5, degree=2):
    generator = torch.Generator().manual_seed(0)
    shapes = [(3,), (4,), (3,), (), (1, 3), ((degree + 1) ** 2 - 1, 3)]
    return Splats(*(torch.randn(count, *shape, generator=generator) for shape in shapes))


def scene(count=400, degree=3):
    """Coloured shards in a cube of side 2, with every value in a known range."""
    generator = torch.Generator().manual_seed(1)

    def uniform(reach, *shape):
        return reach * (2 * torch.rand(count, *shape, generator=generator) - 1)

    rest = uniform(0.45, (degree + 1) ** 2 - 1, 3)
    return Splats(
        uniform(1, 3), uniform(1, 4), uniform(1, 3) - 3, uniform(3), uniform(1.5, 1, 3), rest
    )


def sample(folder, name):
    splats = replace(scene(16, min(KINDS[name].degree, 1)), origin=SURVEY, staging=STAGING)
    return KINDS[name].write(folder, labelled(splats) if name in ("ply", "npz") else splats)


def labelled(splats):
    """With attributes, of which `label` is each Gaussian's row."""
    rows = torch.arange(len(splats))
    attributes = {"features": splats.means.half(), "label": rows, "sky": rows % 3 == 0}
    return replace(splats, attributes=attributes)


def zipped(members, method=ZIP_DEFLATED):
    with ZipFile(file := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def discs(splats):
    return replace(splats, log_scales=splats.log_scales[:, :2].contiguous())


def front_view():
    viewmat = torch.eye(4)
    viewmat[2, 3] = 4
    return viewmat


def picture(splats, viewmat=None, scale=1.0):
    K = torch.tensor([[70.0, 0, 24], [0, 70, 20], [0, 0, 1]])
    camera = Camera(front_view() if viewmat is None else viewmat.float(), K, 48, 40)
    plain = replace(splats, staging=splatwise.Staging())
    return splatwise.render(plain, camera, planes=["color"], scene_scale=scale).color.detach()


def assert_same(got, want):
    assert got.staging == want.staging
    assert_close(vars(got) | {"staging": None}, vars(want) | {"staging": None}, rtol=0, atol=0)


def matched(got, want):
    """`got` in the order of `want`."""
    rows = torch.from_numpy(KDTree(got.means).query(want.means)[1])
    assert len(got) == len(want) == len(rows.unique())
    return got[rows]


def axes_of(got, want):
    """Their Gaussians' axes, which may point either way along the same line."""
    ours, theirs = quat_to_rotmat(got.quats), quat_to_rotmat(want.quats)
    return ours * (ours * theirs).sum(dim=1, keepdim=True).sign(), theirs


def assert_near(got, want, kind, steps=1):
    """Every Gaussian is there, within `steps` times the format's rounding."""
    got = matched(got, want)
    pairs = {
        "axes": axes_of(got, want),
        "opacities": (got.opacity_logits.sigmoid(), want.opacity_logits.sigmoid()),
        **{n: (getattr(got, n), getattr(want, n)) for n in ("means", "log_scales", "sh0", "shN")},
    }
    for name, (ours, theirs) in pairs.items():
        bound = steps * getattr(kind, name)
        assert_close(ours, theirs, rtol=2e-6, atol=bound, msg=lambda m, n=name: f"{n}: {m}")
