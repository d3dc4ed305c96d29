"""Optical flow, scene cut detection and foveated resampling."""

import numpy as np
import pytest
from synthetic_frames import RED, make_frame, make_wall

from depthsal import Depth, Scene
from depthsal.tracking.foveation import FoveatedWarp
from depthsal.tracking.motion import FlowWarp, Thumbnail, estimate_motion

LARGE_WALL = make_wall(shape=(300, 300))


def estimate_between(before, after):
    scenes = (each if isinstance(each, Scene) else Scene(each) for each in (before, after))
    return estimate_motion(*map(Thumbnail, scenes))


def crop_wall(top, left):
    return LARGE_WALL[top : top + 192, left : left + 192]


@pytest.mark.parametrize(("dy", "dx"), [(0, 0), (1, -3), (-9, 14), (20, 45)])
def test_pan_is_estimated_to_half_pixel(dy, dx):
    motion = estimate_between(crop_wall(50, 50), crop_wall(50 + dy, 50 + dx))
    assert 2 * np.median(motion.flow, axis=(1, 2)) == pytest.approx([dy, dx], abs=0.5)
    assert np.median(motion.consistency) > 0.9 and not motion.is_cut


def test_flow_separates_object_from_background():
    before, after = crop_wall(0, 0).copy(), crop_wall(0, 0).copy()
    before[64:128, 54:118] = after[64:128, 64:128] = make_wall(1, (64, 64))[..., ::-1]
    flow = 2 * estimate_between(before, after).flow
    assert flow[:, 12, 12] == pytest.approx([0, -10], abs=0.5)
    assert flow[:, 2, 2] == pytest.approx([0, 0], abs=0.5)


def test_scene_change_is_cut_but_exposure_step_is_not():
    assert estimate_between(make_wall(0), make_wall(1)[..., ::-1]).is_cut
    assert not estimate_between(make_wall(0), (make_wall(0) * 0.7).astype(np.uint8)).is_cut


def test_colour_or_depth_change_lowers_consistency():
    near = np.linspace(2, 3, 96 * 128, dtype=np.float32).reshape(96, 128)
    nearer = near.copy()
    nearer[36:60, 52:76] = 1
    for motion in (
        estimate_between(make_frame(), make_frame((52, 36, RED))),
        estimate_between(
            *(Scene(make_frame(), Depth(values, "dark")) for values in (near, nearer))
        ),
    ):
        assert motion.consistency[48, 48] < 0.1 and motion.consistency[10, 10] > 0.9


def test_flow_warp_interpolates_bilinearly():
    ramp = np.add.outer(100 * np.arange(96), np.arange(96)).astype(np.float32)
    warp = FlowWarp(np.float32([0.25, -1.75])[:, None, None] * np.ones((24, 24), "f4"), ramp.shape)
    assert warp(ramp)[10, 20] == pytest.approx(1025 + 18.25, abs=0.01)
    assert warp.sample_nearest(ramp)[10, 20] == 1018


@pytest.mark.parametrize("roi", [np.s_[20:32, 30:40], np.s_[:9, 50:], np.s_[:, :], np.s_[:0, :0]])
def test_foveated_warp_is_invertible(roi):
    mask = np.zeros((64, 64), bool)
    mask[roi] = True
    foveation = FoveatedWarp.from_mask(mask, 0.4)
    rgb = np.repeat(np.kron(mask, np.full((5, 7), 255, np.uint8))[..., None], 3, axis=2)
    warped = foveation.warp_scene(Scene(rgb, Depth(rgb[..., 0].astype(np.float32), "dark")))
    for values in (warped.rgb[..., 0].astype(np.float32), warped.depth.values):
        assert (values > 127).mean() >= min(1, 3 * mask.mean())
        np.testing.assert_array_equal(foveation.unwarp_map(values) > 127, mask)
