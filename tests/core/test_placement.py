import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatwise.core.placement import Posed, gimbal_up, place_by_control, place_by_gps
from tests.sfm.flight import SCRAMBLE, aimed, grid, scrambled


def noisy(eyes, sigma=0.7):
    return eyes + np.random.default_rng(2).normal(0, sigma, eyes.shape)


def placed(truth, fixes, *, climbs=None, gimbal=False):
    posed = scrambled(truth)
    up = gimbal_up(posed.rotations, truth.rotations[:, :, 2]) if gimbal else None
    return place_by_gps(posed, fixes, np.full(len(fixes), np.nan) if climbs is None else climbs, up)


def check(placement, degrees=1, scale=0.015):
    """Scale, north and up."""
    fit = placement.to_world
    assert fit.scale * SCRAMBLE.scale == pytest.approx(1, abs=scale)
    assert np.degrees(Rotation.from_matrix(fit.rotation @ SCRAMBLE.rotation).magnitude()) < degrees


@pytest.mark.parametrize("error", [(40, 0, 0), (0, 0, 90), (4e6, -3e6, 0)])
def test_one_bad_fix_is_left_out(error):
    fixes = noisy((truth := grid()).eyes)
    fixes[0] += error
    fixes[5] = np.nan
    check(placement := placed(truth, fixes))
    assert np.flatnonzero(np.isinf(placement.sigmas[:, 0])).tolist() == [0, 5]
    assert not placement.remarks


@pytest.mark.parametrize("witness", ["photos", "gimbal", "barometer"])
@pytest.mark.parametrize(("strips", "pitch"), [(4, -90), (4, -60), (1, -90)])
def test_a_drifting_altitude_tilts_nothing(witness, strips, pitch):
    fixes = noisy((truth := grid(strips, 12, pitch)).eyes)
    fixes[:, 2] += np.linspace(0, 30, len(fixes))
    climbs = truth.eyes[:, 2] if witness == "barometer" else None
    check(placement := placed(truth, fixes, climbs=climbs, gimbal=witness == "gimbal"))
    assert any("altitude" in remark and witness in remark for remark in placement.remarks)


@pytest.mark.parametrize("gimbal", [False, True])
def test_a_flight_up_a_slope_keeps_its_slope(gimbal):
    truth = grid()
    for places in (truth.eyes, truth.points):
        places[:, 2] += 0.2 * places[:, 0]
    check(placement := placed(truth, noisy(truth.eyes), gimbal=gimbal))
    assert not placement.remarks


@pytest.mark.parametrize(("yaw", "pitch", "slope"), [(0, -10, 0), (0, 0, 0.1), (90, 0, 0)])
def test_a_walk_along_a_line_stays_upright(yaw, pitch, slope):
    eyes = np.outer(np.linspace(0, 150, 30), [0, 1, slope])
    truth = Posed(aimed(yaw + 3 * np.sin(np.arange(30)), pitch), eyes, np.empty((0, 3)))
    check(placement := placed(truth, noisy(eyes, 2)), degrees=2, scale=0.03)
    assert "along one line" in placement.remarks[0]


@pytest.mark.parametrize("yaw", [0, 90])
def test_one_strip_of_a_flight_looks_down(yaw):
    truth = grid(1, 10)
    truth = Posed(aimed([yaw] * 10, -90), truth.eyes, truth.points)
    check(placed(truth, noisy(truth.eyes)), degrees=1.5)


def orbit(radius):
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    eyes = -radius * np.column_stack([np.sin(turns), np.cos(turns), 0 * turns])
    return Posed(aimed(np.degrees(turns), -25), eyes, np.empty((0, 3)))


@pytest.mark.parametrize("sigma", [0, 0.3, 5])
def test_fixes_that_are_close_together_give_no_scale(sigma):
    truth = orbit(1.5)
    wander = np.random.default_rng(0).normal(0, sigma, (24, 3)).cumsum(axis=0) / 3
    placement = placed(truth, truth.eyes * bool(sigma) + wander)
    assert placement.to_world is None
    assert "too close together" in placement.remarks[0]


def test_precise_fixes_need_little_room():
    check(placed(truth := orbit(3), noisy(truth.eyes, 0.02)))


def test_fixes_without_altitudes_are_level():
    fixes = noisy((truth := grid()).eyes) * [1, 1, np.nan]
    check(placement := placed(truth, fixes))
    assert "no altitudes" in placement.remarks[0]


def test_a_gimbal_that_disagrees_with_itself_is_not_believed():
    assert gimbal_up(grid().rotations, np.tile([0.0, -1, 0], (28, 1))) is None


def test_a_control_point_with_wrong_coordinates_is_left_out():
    truth = grid()
    surveyed = noisy(truth.points[:6], 0.01)
    surveyed[2, 0] += 10
    placement = place_by_control(scrambled(truth), SCRAMBLE(truth.points[:6]), surveyed, None)
    check(placement, degrees=0.05, scale=1e-3)
    assert np.flatnonzero(np.isinf(placement.sigmas[:, 0])).tolist() == [2]
