"""Simulated depth, composites, coarse masks and rendered scenes."""

import numpy as np
import pytest
from PIL import Image
from result_builders import draw_disc

from depthsal.training.samples.augmentation import underexpose
from depthsal.training.samples.sampling import compute_shape_complexity
from depthsal.training.simulation.coarse_masks import (
    add_mask_errors,
    close_alpha_gaps,
    simulate_coarse_mask,
)
from depthsal.training.simulation.composites import TrainingSample, add_occluder, crop_background
from depthsal.training.simulation.depth_artifacts import add_depth_holes
from depthsal.training.simulation.lattices import add_lattice, add_pattern
from depthsal.training.simulation.matting import Layer, render_object
from depthsal.training.simulation.placement import paste_on_background
from depthsal.training.simulation.scene_depth import simulate_scene_depth
from depthsal.training.simulation.tabletop.objects import ObjectFactory
from depthsal.training.simulation.tabletop.renderer import render_tabletop

HORIZON_ROW = 40


def make_generators(count):
    return map(np.random.default_rng, range(count))


def make_disc_sample():
    y, x = np.mgrid[:64, :64]
    mask = np.hypot(y - 32, x - 32) < 14
    return TrainingSample(
        np.dstack([60 + 150 * mask] * 3).astype(np.uint8), mask.astype(np.float32)
    )


def make_black_image():
    return np.zeros((64, 64, 3), np.uint8)


def simulate_disc_depths(count, **options):
    sample = make_disc_sample()
    mask = sample.mask > 0.5
    return [
        simulate_scene_depth(rng, sample.rgb, mask, **options) for rng in make_generators(count)
    ]


def test_occluder_is_nearest_not_salient_and_hides_little():
    original, depth_differences = make_disc_sample(), []
    for rng in make_generators(40):
        sample = add_occluder(rng, original, make_black_image)
        assert sample.mask.sum() > 0.85 * original.mask.sum()
        if sample.occluder is not None and sample.occluder.any():
            salient = sample.mask > 0.5
            assert not (salient & sample.occluder).any()
            depth = simulate_scene_depth(rng, sample.rgb, salient, occluder=sample.occluder)
            depth_differences.append(depth[sample.occluder].mean() - depth[salient].mean())
    assert len(depth_differences) > 20
    assert min(depth_differences) > 0


def test_scene_depth_receding_object_has_larger_depth_range():
    mask = make_disc_sample().mask > 0.5
    upright_range, receding_range = (
        np.mean([np.ptp(depth[mask]) for depth in simulate_disc_depths(20, receding=enabled)])
        for enabled in (False, True)
    )
    assert receding_range > 2 * upright_range


def test_scene_depth_jutting_object_has_internal_discontinuity():
    mask = make_disc_sample().mask > 0.5
    interior = mask[1:] & mask[:-1]

    def measure_max_step(jutting):
        depths = simulate_disc_depths(20, jutting=jutting)
        return np.median([np.abs(np.diff(depth, axis=0))[interior].max() for depth in depths])

    assert measure_max_step(jutting=False) < 0.1
    assert measure_max_step(jutting=True) > 0.25


def test_scene_depth_support_has_depth_of_its_object():
    def measure_step_below_object(supported):
        depths = simulate_disc_depths(60, supported=supported)
        return np.mean([max(d[40:45, 30:35].mean() - d[47:50, 30:35].mean(), 0) for d in depths])

    assert measure_step_below_object(True) < measure_step_below_object(False) / 2


def test_lattice_is_salient_where_visible_unless_behind_object():
    mask = make_disc_sample().mask
    target = TrainingSample(np.dstack([200 * mask] * 3).astype(np.uint8), mask)
    source = TrainingSample(make_black_image() + 200, mask)
    complexities, distractor_count = [], 0
    for rng in make_generators(60):
        sample = add_lattice(rng, target, source, make_black_image)
        if sample.distractor is None:
            np.testing.assert_allclose(sample.rgb[..., 0] / 200, sample.mask, atol=0.01)
            complexities.append(compute_shape_complexity(sample.mask > 0.5))
        else:
            distractor_count += sample.distractor.any()
            assert (sample.mask == mask).all()
            assert (sample.rgb[sample.distractor] > 90).all()
            assert not mask[sample.distractor].any()
    assert distractor_count >= 5
    assert np.median(complexities) > 2 * compute_shape_complexity(mask > 0.5)


def test_pattern_changes_object_colours_and_preserves_mask():
    original, changed_fractions = make_disc_sample(), []
    for rng in make_generators(20):
        sample = add_pattern(rng, original)
        changed = (sample.rgb != original.rgb).any(axis=2)
        assert (sample.mask == original.mask).all()
        assert not changed[original.mask == 0].any()
        changed_fractions.append(changed[original.mask == 1].mean())
    assert 0.15 < np.median(changed_fractions) < 0.9


@pytest.mark.parametrize("upsample", [True, False])
def test_crop_background_excludes_object(upsample):
    sample = TrainingSample(*(np.roll(array, (17, 17), (0, 1)) for array in make_disc_sample()[:2]))
    for rng in make_generators(10):
        rgb = crop_background(rng, sample, upsample)
        assert rgb.shape == (64, 64, 3)
        assert (rgb == 60).all()


def test_pasted_object_stands_on_floor_and_preserves_background_depth():
    floor = 0.1 + (np.arange(64) - HORIZON_ROW).clip(0)[:, None] / 30
    room_depth, box_mask = np.tile(floor, 64).astype(np.float32), np.zeros((64, 64), np.float32)
    box_mask[20:44, 24:40] = 1
    room = TrainingSample(
        make_black_image() + 80, np.zeros_like(box_mask), normalized_depth=room_depth.copy()
    )
    red_box = TrainingSample(np.full((64, 64, 3), (250, 10, 10), np.uint8), box_mask)
    on_floor_count = 0
    for rng in make_generators(30):
        sample = paste_on_background(rng, room, red_box, camouflage=False)
        mask, depth = sample.mask > 0.5, sample.normalized_depth
        bottom_row = np.flatnonzero(mask.any(1))[-1]
        assert (depth[~mask] == room_depth[~mask]).all()
        assert (depth[mask] > room_depth[mask]).all()
        assert np.median(depth[mask]) == pytest.approx(room_depth[bottom_row, 0] + 0.1, abs=0.2)
        redness = sample.rgb[..., 0].astype(int) - sample.rgb[..., 1]
        assert (redness[sample.mask == 1] > 50).all() and not redness[sample.mask == 0].any()
        on_floor_count += bottom_row >= HORIZON_ROW - 1
    assert on_floor_count >= 28


def test_depth_holes_include_shadow_on_far_side_of_edge():
    mask = make_disc_sample().mask > 0.5
    for rng in make_generators(10):
        depth = add_depth_holes(rng, make_disc_sample().mask, make_disc_sample().rgb)
        holes = np.isnan(depth)
        assert (depth[~holes] == mask[~holes]).all()
        assert any(holes[np.roll(mask, shift, axis=1) & ~mask].all() for shift in (-1, 1))


def test_underexpose_darkens_image_and_preserves_contrast():
    rgb, mask = make_disc_sample()[:2]
    for rng in make_generators(10):
        dark = np.asarray(Image.fromarray(underexpose(rng, rgb)).resize((64, 64)))
        assert dark[mask == 0].mean() < dark[mask == 1].mean() < 40


@pytest.mark.parametrize("seed", range(12))
def test_rendered_object_has_no_colour_where_alpha_is_zero(seed):
    mask, has_hair = draw_disc((64, 64), 0.25).astype(np.float32), seed % 3 > 0
    colours = np.full((64, 64, 3), 40, np.float32)
    premultiplied, alpha = render_object(np.random.default_rng(seed), colours, mask, has_hair)
    assert (premultiplied[alpha < 1e-4] < 0.1).all()
    assert alpha.max() <= 1.0001
    assert (alpha.sum() > 1.01 * mask.sum()) == has_hair


def test_layer_compositing_known_values():
    def make_layer(intensity, alpha):
        return Layer(np.full((1, 1, 3), intensity * alpha), np.full((1, 1), alpha))

    front, back = make_layer(200, 0.5), make_layer(100, 0.4)
    assert front.composite_over(np.full((1, 1, 3), 20))[0, 0, 0] == 110
    for actual, expected in (
        (front.merge_over(back), (120, 0.7)),
        (front.merge_atop(back), (60, 0.4)),
    ):
        assert (actual.premultiplied_rgb[0, 0, 0], actual.alpha[0, 0]) == pytest.approx(expected)


def test_close_alpha_gaps_closes_only_narrow_gaps():
    alpha = np.ones((64, 64), np.float32)
    alpha[:, 10:14] = alpha[:, 30:55] = 0
    closed = close_alpha_gaps(np.random.default_rng(0), alpha, 11)
    assert closed[32, [12, 42]] == pytest.approx([1, 0], abs=0.01)


def test_mask_errors_are_local_and_never_confident():
    alpha = draw_disc((128, 128), 0.3).round().astype(np.float32)
    rgb = np.zeros((128, 128, 3), np.uint8)
    corrupted = [add_mask_errors(rng, alpha, alpha, rgb) for rng in make_generators(20)]
    errors = np.abs(np.stack(corrupted) - alpha)
    assert 0.5 < errors[:, alpha == 1].max() < 0.99
    assert 0.5 < errors[:, alpha == 0].max() < 0.99
    assert np.median(errors) < 0.01


def test_coarse_mask_deviation_grows_with_error_parameter():
    alpha, rng = draw_disc((128, 128), 0.3).astype(np.float32), np.random.default_rng(0)
    small, large = (
        np.mean([np.abs(simulate_coarse_mask(rng, alpha, error) - alpha).mean() for _ in range(20)])
        for error in (1.5, 8)
    )
    assert 0.005 < small < large / 2 < 0.08


@pytest.mark.parametrize("seed", range(4))
def test_tabletop_objects_are_in_front_of_table(seed):
    rng = np.random.default_rng(seed)

    def sample_image():
        return rng.integers(0, 256, (64, 64, 3), np.uint8)

    factory = ObjectFactory(
        rng, sample_image, lambda: (sample_image(), np.ones((64, 64), np.float32))
    )
    rgb, metres, labels, _ = render_tabletop(rng, factory, sample_image, 96)
    assert labels.any() and np.isfinite(rgb).all()
    assert np.isfinite(metres[labels > 0]).all()
    # The pixel directly above an object's top edge is farther away than the object.
    top_edge = (labels[1:] > 0) & (labels[:-1] == 0)
    assert (metres[:-1][top_edge] > metres[1:][top_edge]).mean() > 0.9
