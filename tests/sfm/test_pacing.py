from types import SimpleNamespace

import numpy as np
import pytest

from splatwise.sfm.pacing import Pacer, quotas


def clip(seconds):
    return SimpleNamespace(seconds=seconds, length=round(30 * seconds))


def starts(speeds, frames=None, room=10_000):
    """The first frame of each interval, given each second's speed in views a second."""
    video, places = clip(len(speeds)), np.repeat(speeds, 30).cumsum() / 30
    pacer, found = Pacer(video, *quotas([video], frames, room)), [0]
    for number, place in enumerate(places):
        if pacer.starts_interval(number, place - places[found[-1]]):
            found.append(number)
    return np.array(found)


def test_a_quick_turn_gets_many_frames_and_a_pause_few():
    found = starts([0.1] * 30 + [0.0] * 20 + [0.9] * 5 + [0.1] * 30)
    per_second = np.bincount(found // 30)
    assert per_second[:30].mean() == pytest.approx(2, abs=0.2)
    assert per_second[30:50].mean() == pytest.approx(1, abs=0.2)
    assert per_second[50:55].min() >= 7


def test_a_long_walk_is_sampled_as_densely_as_a_short_one():
    assert len(starts([0.2] * 600)) == pytest.approx(10 * len(starts([0.2] * 60)), rel=0.02)


@pytest.mark.parametrize(
    ("speed", "seconds", "room", "count"),
    [(0.02, 10, 10_000, 60), (0.9, 60, 10_000, 300), (0.9, 200, 10_000, 800), (0.9, 200, 90, 90)],
)
def test_the_number_is_kept_in_bounds_all_along_the_video(speed, seconds, room, count):
    found = starts([speed] * seconds, room=room)
    assert len(found) == count
    assert np.bincount(found // (6 * seconds)).min() >= 0.8 * count / 5  # no fifth is starved


@pytest.mark.parametrize("frames", [3, 17, 100, 299, 300])
@pytest.mark.parametrize("speeds", [[2] * 5 + [0] * 5, [0] * 9 + [3], [0] * 10], ids=str)
def test_a_given_number_is_met_exactly(speeds, frames):
    assert len(starts(speeds, frames)) == frames


def test_videos_share_the_frames_by_their_lengths():
    clips = [clip(20), clip(0.1), clip(60)]
    assert quotas(clips, None, 10_000) == [(15, 80), (1, 1), (45, 240)]
    assert quotas(clips, 8, 10_000) == [(2, 2), (1, 1), (6, 6)]
