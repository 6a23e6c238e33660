from random import Random

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from splatwise.captures.hdr import HLG, PQ, tone_mapped
from splatwise.core.errors import InputError
from splatwise.sfm.pacing import Quota, quotas
from tests.captures.profiles import P3_RED, RED
from tests.fuzzing import WARNINGS, fuzz, mangled
from tests.sfm.footage import BT601, BT709, BT2020, pan, save_video
from tests.support import require

NOISE = np.random.default_rng(0).uniform(0.1, 0.9, (12, 32, 48, 3))
PATCHES = NOISE[0, :2, :3].repeat(16, axis=0).repeat(16, axis=1)


def stills(path, frames=None, longest=1600):
    require("cv2")
    video = require("splatwise.sfm.video").Video(path)
    (quota,) = quotas([video], frames, 10_000)
    return dict(video.stills(quota, longest, str))


def test_the_sharpest_frame_of_each_interval_is_kept(tmp_path):
    sharp = pan(range(12))
    blurred = gaussian_filter(sharp, (0, 1, 1, 0))
    blurred[[2, 6, 11]] = sharp[[2, 6, 11]]
    path = save_video(tmp_path / "é: 1.mp4", blurred)
    assert list(stills(path, frames=3)) == [2, 6, 11]
    assert list(stills(path)) == list(range(12))


def test_the_sharpest_frame_of_each_span_is_found(tmp_path):
    blurred = gaussian_filter(NOISE, (0, 1, 1, 0))
    blurred[[0, 3, 5, 9]] = NOISE[[0, 3, 5, 9]]
    path = save_video(tmp_path / "a.mp4", blurred)
    video, spans = require("splatwise.sfm.video").Video(path), [range(1, 5), range(7, 8)]
    assert [number for number, _ in video.stills_in(spans, 1600, str)] == [3, 7]


def test_frames_are_taken_where_the_camera_moves_and_not_where_it_shakes(tmp_path):
    require("cv2")
    places = [*(15 * [0, 2, 4, 2]), *range(0, 120, 2)]  # as fast in both halves
    video = require("splatwise.sfm.video").Video(save_video(tmp_path / "a.mp4", pan(places)))
    chosen = np.array([*dict(video.stills(Quota(1, 120), 1600, str))])
    assert (chosen < 60).sum() <= 6
    assert 15 <= (chosen >= 60).sum() <= 21  # 1.9 views and 2 seconds


def test_the_same_frames_are_chosen_at_any_thread_count(tmp_path):
    cv2, path = require("cv2"), save_video(tmp_path / "a.mp4", pan(np.arange(40) ** 2 // 20))
    threads, chosen = cv2.getNumThreads(), []
    try:
        for count in (1, 3):
            cv2.setNumThreads(count)
            chosen.append(list(stills(path, frames=9)))
    finally:
        cv2.setNumThreads(threads)
    assert chosen[0] == chosen[1]


def test_a_camera_at_rest_gives_one_frame(tmp_path):
    assert list(stills(save_video(tmp_path / "a.mkv", NOISE[[0, 0, 0, 1, 1, 2]]))) == [0, 3, 5]


@pytest.mark.parametrize(
    "coding",
    [{"matrix": BT709}, {"matrix": BT601}, {"full": True}, {"matrix": BT2020, "bits": 10}],
    ids=str,
)
def test_colours_are_decoded_as_tagged(tmp_path, coding):
    (still,) = stills(save_video(tmp_path / "a.mp4", [PATCHES], **coding)).values()
    assert np.abs(still - 255 * PATCHES).max() < 2.5


@pytest.mark.parametrize("turn", [90, -90, 180])
def test_frames_are_turned_upright(tmp_path, turn):
    stored = np.rot90(PATCHES, -turn // 90)  # a player turns it back, anticlockwise
    (still,) = stills(save_video(tmp_path / "a.mov", [stored], turn=turn)).values()
    assert np.abs(still - 255 * PATCHES).max() < 2.5


def test_pixels_are_made_square_and_few_enough(tmp_path):
    path = save_video(tmp_path / "a.mp4", [PATCHES], aspect=2)
    assert stills(path)[0].shape == (32, 96, 3)
    assert stills(path, longest=48)[0].shape == (16, 48, 3)


@pytest.mark.parametrize(("transfer", "levels"), [(HLG, (0.38, 0.75)), (PQ, (0.38, 0.58))])
def test_hdr_shows_a_grey_card_and_white_paper_as_a_photo_would(tmp_path, transfer, levels):
    """The signal levels are those of ITU-R BT.2408: 26 and 203 cd/m^2."""
    signal = np.repeat([0, *levels, 1], 16)[None, :, None] * np.ones((16, 1, 3))
    path = save_video(tmp_path / "a.mov", [signal], matrix=BT2020, transfer=transfer, bits=10)
    black, grey, white, sun = stills(path)[0][8, 8::16].astype(int)
    assert not black.any()
    assert np.abs(grey - 100).max() <= 2  # 26 / 203 in sRGB
    assert (white > 225).all()
    assert (sun > white + 15).all()


def test_hdr_colours_are_brought_into_srgbs_gamut():
    # BT.709's red at 100 cd/m^2 is (62.7, 6.9, 1.6) in BT.2020, which PQ encodes so.
    light = (np.array([[[62.74, 6.91, 1.64]]]) / 1e4) ** (1305 / 8192)
    signal = ((107 / 128 + 2413 / 128 * light) / (1 + 299 / 16 * light)) ** (2523 / 32)
    pixel = tone_mapped(np.rint(65535 * signal).astype(np.uint16), PQ)[0, 0]
    assert np.abs(pixel - np.array([186, 0, 0])).max() <= 1


def test_a_display_p3_video_is_brought_to_srgb(tmp_path):
    red = np.full((16, 16, 3), P3_RED) / 255
    (still,) = stills(save_video(tmp_path / "a.mov", [red], primaries=12)).values()
    assert np.abs(still - np.array(RED)).max() <= 3


def spoil(path, number):
    """Overwrite one packet, as a bad sector would."""
    with require("av").open(str(path)) as container:
        packet = bytes([packet for packet in container.demux() if packet.size][number])
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * len(packet)))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("bad", "lost"), [(0, [0, 1, 2]), (4, [4, 5]), (5, [5]), (11, [11])])
def test_a_bad_packet_costs_only_the_frames_that_need_it(tmp_path, suffix, bad, lost):
    path = save_video(tmp_path / f"a{suffix}", NOISE, keyframes=3)
    sound = stills(path)
    spoil(path, bad)
    with pytest.warns(UserWarning, match=f"is damaged: going on without {len(lost)} of its 12"):
        found = stills(path)
    assert list(found) == [number for number in sound if number not in lost]
    assert all(np.array_equal(pixels, sound[number]) for number, pixels in found.items())


def test_with_no_keyframe_in_sight_the_later_frames_are_kept(tmp_path):
    spoil(path := save_video(tmp_path / "a.mp4", NOISE), 2)
    with pytest.warns(UserWarning, match="may be smeared"):
        assert len(stills(path)) == 11


def test_what_is_no_video_is_named(tmp_path):
    path = save_video(tmp_path / "a.mp4", NOISE)
    whole = path.read_bytes()
    save_video(tmp_path / "other.mp4", NOISE)
    script = b"ffconcat version 1.0\nfile other.mp4\n"
    for damaged in (b"", whole[: len(whole) // 2], np.random.default_rng(0).bytes(5000), script):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"a\.mp4"):
            stills(path)


@WARNINGS
def test_a_damaged_video_is_read_or_refused(tmp_path):
    files = [save_video(tmp_path / "a.mp4", NOISE[:3, :16, :16], turn=90)]
    assert 0 < fuzz(files, mangled, Random(0), lambda: stills(files[0]), tmp_path) < 1
