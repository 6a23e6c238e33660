"""Videos for the tests to read."""

from fractions import Fraction

import numpy as np
from scipy.ndimage import zoom

from tests.support import require

BT601, BT709, BT2020 = 6, 1, 9  # matrices, as ITU-T H.273 numbers them
_RED_AND_BLUE = {BT601: (0.299, 0.114), BT709: (0.2126, 0.0722), BT2020: (0.2627, 0.0593)}


def pan(places):
    """Signals [N, 48, 64, 3] of a mottled wall, each so many pixels along it."""
    wall = zoom(np.random.default_rng(0).uniform(0.1, 0.9, (12, 64, 3)), (4, 4, 1), order=1)
    return np.stack([wall[:, place : place + 64] for place in places])


def save_video(
    path,
    frames,
    *,
    matrix=BT709,
    transfer=1,
    bits=8,
    full=False,
    turn=0,
    aspect=1,
    primaries=1,
    keyframes=250,
):
    """Lossless H.264 of signals [H, W, 3] from 0 to 1, turned into YUV by the standard's sums."""
    av = require("av")
    pixel_format = "yuv444p" if bits == 8 else "yuv444p10le"
    with av.open(str(path), "w") as container:
        options = {"qp": "0", "preset": "ultrafast", "g": str(keyframes)}
        stream = container.add_stream("libx264", 30, options)
        stream.height, stream.width, _ = frames[0].shape
        stream.pix_fmt, codec = pixel_format, stream.codec_context
        codec.colorspace, codec.color_trc, codec.color_range = matrix, transfer, 1 + full
        codec.color_primaries = primaries
        codec.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(turn)
        for signal in frames:
            frame = av.VideoFrame(stream.width, stream.height, pixel_format)
            for plane, values in zip(frame.planes, _yuv(signal, matrix, bits, full), strict=True):
                rows = np.frombuffer(plane, values.dtype).reshape(stream.height, -1)
                rows[:, : stream.width] = values
            frame.colorspace, frame.color_trc, frame.color_range = matrix, transfer, 1 + full
            frame.color_primaries = primaries
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _yuv(signal, matrix, bits, full):
    red, blue = _RED_AND_BLUE[matrix]
    y = signal @ [red, 1 - red - blue, blue]
    u, v = (signal[..., 2] - y) / (2 - 2 * blue), (signal[..., 0] - y) / (2 - 2 * red)
    low, luma, chroma = (0, 255, 255) if full else (16, 219, 224)
    planes = np.stack([low + luma * y, 128 + chroma * u, 128 + chroma * v]) * 2 ** (bits - 8)
    return planes.round().astype(np.uint8 if bits == 8 else np.uint16)
