"""Synthetic surveys: where the cameras truly were, and the tags that they would write."""

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from splatwise.core.placement import Posed
from splatwise.core.similarity import Similarity

HEIGHT = 40
_NOISE = np.random.default_rng(0).uniform(-1, 1, (256, 256))
# From the world to the arbitrary coordinates that a solver would find.
SCRAMBLE = Similarity(0.07, Rotation.from_rotvec([1.9, -0.6, 0.8]).as_matrix(), np.array([3, 1, 2]))


def aimed(yaws, pitch):
    """[V, 3, 3] from the world to each camera. Yaw is clockwise from north, in degrees."""
    angles = [(-yaw, pitch - 90) for yaw in yaws]
    return Rotation.from_euler("ZX", angles, degrees=True).inv().as_matrix()


def grid(strips=4, each=7, pitch=-90):
    """A level flight to and fro, over ground at z = 0."""
    rng = np.random.default_rng(1)
    sides = [(strip, (-1) ** strip) for strip in range(strips)]
    along = 12 * (np.arange(each) - (each - 1) / 2)
    eyes = [(20 * (k - (strips - 1) / 2), side * y, HEIGHT) for k, side in sides for y in along]
    rotations = aimed(np.repeat([90 - 90 * side for _, side in sides], each), pitch)
    wobble = Rotation.from_rotvec(rng.normal(0, 0.005, (len(eyes), 3))).as_matrix()
    ground = rng.uniform([-55, -55, -0.3], [55, 55, 0.3], (700, 3))
    return Posed(wobble @ rotations, eyes + rng.normal(0, 0.1, (len(eyes), 3)), ground)


def scrambled(posed):
    rotations = posed.rotations @ SCRAMBLE.rotation.T
    return Posed(rotations, SCRAMBLE(posed.eyes), SCRAMBLE(posed.points))


def save_tagged(path, pixels, fix=None, focal35=None, orientation=1, **xmp):
    """`fix` is longitude, latitude and altitude, and `xmp` are a drone's properties."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    if fix is not None:
        east, north, up = map(float, fix)
        exif[IFD.GPSInfo] = {
            GPS.GPSLongitudeRef: "EW"[east < 0],
            GPS.GPSLongitude: _sexagesimal(east),
            GPS.GPSLatitudeRef: "NS"[north < 0],
            GPS.GPSLatitude: _sexagesimal(north),
            GPS.GPSAltitudeRef: int(up < 0),
            GPS.GPSAltitude: abs(up),
        }
    if focal35:
        exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: focal35}
    packet = " ".join(f'drone-dji:{name}="{value:+.2f}"' for name, value in xmp.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95, exif=exif, xmp=f"<rdf {packet}/>".encode())
    return path


def _sexagesimal(angle):
    minutes, seconds = divmod(abs(angle) * 3600, 60)
    return *divmod(minutes, 60), round(seconds, 5)


def aerial_photo(rotation, eye, size, focal):
    """Grey uint8 [H, W], of mottled and gently rolling ground."""
    pixels = np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T + 0.5 - np.divide(size, 2)
    rays, heights = np.column_stack([pixels / focal, np.ones(len(pixels))]) @ rotation, 0
    for _ in range(4):
        x, y, _ = (eye + ((heights - eye[2]) / rays[:, 2])[:, None] * rays).T
        heights = ground_height(x, y)
    mottles = (
        map_coordinates(_NOISE, [k * x, k * y], order=1, mode="grid-wrap") for k in (0.5, 1.2)
    )
    return (128 + 60 * sum(mottles)).astype(np.uint8).reshape(size[::-1])


def ground_height(x, y):
    return 2 * np.sin(x / 9) * np.cos(y / 11)
