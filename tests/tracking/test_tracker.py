"""`Tracker` on synthetic frames, with a toy model."""

import gc
import tracemalloc
from inspect import signature

import numpy as np
import pytest
from result_builders import compute_iou, make_head_outputs, write_model
from scipy import ndimage
from synthetic_frames import BLUE, PINK, RED, SHAPE, make_depth_frame, make_frame, make_wall

from depthsal import DepthsalError, Predictor, Tracker, UsageError
from depthsal.ops.resize import resize_nearest
from depthsal.tracking.tracker import TARGET_LOST_NOTE
from depthsal.tracking.tracks import MAX_AGE


def detect_by_colour(prediction):
    """Return head outputs in which each connected red or pink region is an instance."""
    red, green, blue = resize_nearest(prediction.scene.rgb, (64, 64)).astype(int).transpose(2, 0, 1)
    reds, count = ndimage.label((red - green > 60) & (blue < 120))
    pinks = ndimage.label((red - green > 60) & (blue >= 120))[0]
    return make_head_outputs(np.where(pinks > 0, pinks + count, reds))


OTHER_ROOM = make_wall(1)[..., [0, 2, 1]] // 2


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("toy") / "toy.onnx", True, ["zoom"], head=False)
    predictor = Predictor(path, threads=1)
    predictor.model.run_instance_head = detect_by_colour
    return predictor


@pytest.fixture
def tracker(toy):
    return Tracker(toy)


def get_ids(result):
    return [obj.id for obj in result.objects]


def get_colours_by_id(result):
    centres = {f.id: np.add(f.box[:2], f.box[2:]) // 2 for f in result.objects}
    return {id: tuple(result.scene.rgb[y, x]) for id, (x, y) in centres.items()}


def select_square(tracker, left, top):
    return tracker.select(mask=make_frame((left, top, RED), background=0 * make_wall())[..., 0] > 0)


def test_tracker_accepts_predictor_options():
    assert [*signature(Tracker.__call__).parameters] == [*signature(Predictor.__call__).parameters]


@pytest.mark.parametrize("speed", [0, 1, 5, 14])
def test_moving_object_keeps_id_without_ghosting(tracker, speed):
    for step in range(5):
        rgb = make_frame((2 + speed * step, 30, RED))
        result = tracker(rgb, no_refine=True)
        assert get_ids(result) == [1]
        assert compute_iou(result.mask, rgb[..., 0] > 200) > 0.8


def test_object_too_fast_for_flow_is_matched_by_colour(tracker):
    for left in range(2, 103, 25):
        (obj,) = tracker(make_frame((left, 30, RED))).objects
        assert obj.id == 1 and (obj.box[0] + obj.box[2]) / 2 == pytest.approx(left + 12, abs=4)


def test_depth_only_object_has_no_ghosting(tracker):
    for left in range(10, 90, 6):
        depth = make_depth_frame((left, 30, 1000))
        result = tracker(make_wall() // 40, depth, depth_scale=1000, no_refine=True)
        assert get_ids(result) == [1] and compute_iou(result.mask, depth < 2000) > 0.8
    assert result.objects[0].distance == 1
    assert compute_iou(result.enhanced_depth > 0.5, depth < 2000) > 0.7


def test_single_frame_error_is_suppressed(toy, tracker):
    """The toy model sees no red in the duller square, and sees it in the brighter one."""
    normal = make_frame((20, 30, (130, 45, 45)), (80, 30, (115, 45, 45)))
    erroneous = make_frame((20, 30, (115, 45, 45)), (80, 30, (130, 45, 45)))
    boxes = [[f.box for f in tracker(rgb).objects] for rgb in (normal, normal, erroneous, normal)]
    assert boxes[0] == [obj.box for obj in toy(normal).objects]
    assert np.abs(np.subtract(boxes[1:], [(20, 30, 44, 54)])).max() <= 1


def test_crop_pass_does_not_reintroduce_single_frame_error(tracker):
    for _ in range(3):
        tracker(make_frame((20, 30, (130, 45, 45))))
    rgb = make_frame((20, 30, (130, 45, 45)))
    rgb[30:54, 38:44] = (115, 45, 45)
    assert tracker(rgb).mask[34:50, 38:42].all()


def test_visible_object_is_retained_when_no_longer_salient(tracker):
    for _ in range(6):
        tracker(make_frame((20, 30, (130, 45, 45))))
    for step in range(40):
        dull = make_frame((20 + step, 30, (115, 45, 45)))
        result = tracker(dull, no_refine=True)
    assert get_ids(result) == [1] and compute_iou(result.mask, dull[..., 0] > 100) > 0.7
    assert not tracker(make_frame()).found


@pytest.mark.parametrize("width", [8, 24, 40])
@pytest.mark.parametrize("selected", [False, True])
def test_id_survives_occlusion(tracker, width, selected):
    all_ids = set()
    for left in range(2, 102, 3):
        rgb = make_frame((left, 30, RED))
        rgb[:, 44 : 44 + width] = BLUE
        result = tracker(rgb)
        if selected and left == 2:
            select_square(tracker, left, 30)
        all_ids |= {*get_ids(result)}
    assert all_ids == {1} and get_ids(result) == [1]


def test_crossing_objects_keep_ids(tracker):
    results = [tracker(make_frame((4 + s, 30, RED), (100 - s, 36, PINK))) for s in range(0, 97, 4)]
    assert get_colours_by_id(results[-1]) == get_colours_by_id(results[0])
    assert {id for result in results for id in get_ids(result)} == {1, 2}


def test_touching_objects_stay_separate_and_ordered(tracker):
    for gap in [*[12] * 8, 8, 4, 0, 0, 0, 0, 4, 8]:
        first, second = tracker(make_frame((20, 30, RED), (44 + gap, 30, RED))).objects
        assert (first.id, second.id) == (1, 2)
        lefts = sorted([first.box[0], second.box[0]])
        assert lefts == pytest.approx([20, 44 + gap], abs=3)


def test_new_and_replaced_objects_get_new_ids(tracker):
    assert get_ids(tracker(make_frame((10, 30, RED)))) == [1]
    assert get_ids(tracker(make_frame((10, 30, RED), (80, 50, RED)))) == [1, 2]
    assert get_ids(tracker(make_frame((10, 30, PINK), (80, 50, RED)))) == [2, 3]


def test_lost_track_expires_after_max_age(tracker):
    tracker(make_frame((10, 30, RED)))
    assert not any(tracker(make_frame()).found for _ in range(MAX_AGE + 1))
    assert get_ids(tracker(make_frame((10, 30, RED)))) == [2]


def test_cut_starts_new_shot_but_covered_lens_does_not(toy, tracker):
    first_scene, second_scene = (
        make_frame((10, 30, RED)),
        make_frame((14, 30, RED), background=OTHER_ROOM),
    )
    assert [
        get_ids(tracker(rgb))
        for rgb in (first_scene, 0 * first_scene, 0 * first_scene, first_scene)
    ] == [[1], [], [], [1]]
    after = tracker(second_scene)
    assert get_ids(after) == [2]
    np.testing.assert_array_equal(after.saliency, Tracker(toy)(second_scene).saliency)
    tracker.reset()
    assert get_ids(tracker(second_scene[:48])) == [3]


def test_target_is_tracked_and_never_replaced(tracker):
    tracker(make_frame((10, 10, RED), (60, 60, RED)))
    (target,) = select_square(tracker, 60, 60).objects
    for left in range(60, 140, 5):
        result = tracker(make_frame((10, 10, RED), (left, 60, RED)), no_refine=True)
        assert not result.mask[:48].any()
        assert left > 110 or get_ids(result) == [target.id]
    assert not result.found and TARGET_LOST_NOTE in result.notes
    assert not tracker(make_frame((60, 60, RED), background=OTHER_ROOM)).found


def test_undetected_target_moves_with_camera(tracker):
    room = make_frame(
        (50, 40, (120, 120, 120)), (90, 8, RED), background=make_wall(shape=(96, 200))
    )
    tracker(room[:, :128])
    select_square(tracker, 50, 40)
    for pan in range(0, 41, 2):
        result = tracker(room[:, pan : pan + 128], no_refine=True)
    assert compute_iou(result.mask, result.scene.rgb[..., 0] == 120) > 0.7


def test_target_does_not_spread_to_neighbour(tracker):
    rgb = make_frame((20, 30, RED), (44, 30, RED))
    tracker(rgb)
    select_square(tracker, 20, 30)
    for _ in range(20):
        (obj,) = tracker(rgb).objects
    assert obj.box == pytest.approx((20, 30, 44, 54), abs=6)


def test_polarity_is_fixed_by_first_usable_depth(toy, tracker):
    rgb = make_frame((50, 30, RED))
    depth_uint8 = (255 - make_depth_frame((50, 30, 1000)) // 16).astype(np.uint8)
    assert {toy(rgb, depth).scene.depth.near for depth in (depth_uint8, ~depth_uint8)} == {
        "bright",
        "dark",
    }
    tracker(rgb, np.full(SHAPE, 99, np.uint8))
    polarities = {
        tracker(rgb, depth).scene.depth.near for depth in (~depth_uint8, depth_uint8, ~depth_uint8)
    }
    assert polarities == {toy(rgb, ~depth_uint8).scene.depth.near}


def test_rejected_frame_leaves_state_unchanged(tracker):
    with pytest.raises(UsageError, match="a frame before"):
        tracker.select(mask=np.ones(SHAPE, bool))
    rgb = make_frame((10, 30, RED))
    tracker(rgb)
    with pytest.raises(DepthsalError, match="is 64×96, but the previous frames were 128×96"):
        tracker(rgb[:, :64])
    assert get_ids(tracker(rgb)) == [1]


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (700, 5)])
def test_tracker_accepts_extreme_frame_shapes(tracker, shape):
    assert [get_ids(tracker(np.full((*shape, 3), RED, np.uint8))) for _ in range(2)] == [[1], [1]]


def test_frame_buffer_is_copied(tracker):
    buffer = make_frame((10, 30, RED))
    first = tracker(buffer, no_refine=True)
    buffer[:] = make_frame((16, 30, RED))
    assert tracker(buffer).objects[0].box[0] == pytest.approx(16, abs=1)
    assert first.scene.rgb[40, 11, 0] > 200


def test_memory_is_bounded_as_objects_change(tracker):
    def run_frames(count):
        for step in range(count):
            tracker(make_frame(((step * 37) % 100, 30, (RED, PINK)[step % 2]))).objects  # noqa: B018
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = run_frames(50), run_frames(50)
    finally:
        tracemalloc.stop()
    assert late - early < 30_000


DULL = (115, 45, 45)
EDGE = (160, 0, 90)


def test_all_objects_adds_non_salient_objects_labelled_by_id(toy, tracker):
    both, one = make_frame((10, 30, RED), (80, 30, DULL)), make_frame((80, 30, DULL))
    assert len(Tracker(toy)(both).objects) == 1
    first = tracker(both, all_objects=True, no_refine=True)
    np.testing.assert_array_equal(first.mask, toy(both, all_objects=True, no_refine=True).mask)
    dull = first.labels[40, 90]
    assert get_ids(first) == [1, 2] and {dull, first.labels[40, 20]} == {1, 2}
    later = tracker(one, all_objects=True, no_refine=True)
    assert get_ids(later) == [dull] and np.unique(later.labels).tolist() == [0, dull]
    np.testing.assert_array_equal(later.objects[0].mask, later.mask)


def test_target_recovers_id_after_any_absence(tracker):
    """An object of the same colour is visible throughout, and must not be matched to the target."""
    tracker(make_frame((10, 8, RED), (100, 60, RED)))
    (target,) = select_square(tracker, 100, 60).objects
    for left in [*range(100, 132, 4), *[200] * (MAX_AGE + 10), *range(128, 88, -4)]:
        result = tracker(make_frame((10, 8, RED), (left, 60, RED)), no_refine=True)
        assert not result.mask[:48].any()
    assert get_ids(result) == [target.id]
    assert result.objects[0].box == pytest.approx((92, 60, 116, 84), abs=3)


def test_separating_objects_get_two_ids(tracker):
    for gap in [0] * 8 + [*range(2, 24, 2)]:
        result = tracker(make_frame((20, 30, RED), (44 + gap, 30, RED)))
    assert len({*get_ids(result)}) == 2


def test_model_without_zoom_ability_is_not_foveated(tmp_path):
    predictor = Predictor(write_model(tmp_path / "toy.onnx", enhanced=True))
    tracker, rgb, depth = (
        Tracker(predictor),
        make_frame((10, 30, RED)),
        make_depth_frame((10, 30, 1000)),
    )
    results = [tracker(rgb, depth) for _ in range(3)]
    np.testing.assert_array_equal(results[2].enhanced_depth, predictor(rgb, depth).enhanced_depth)


def test_excluded_object_stays_out_and_new_object_appears(tracker):
    tracker(make_frame((10, 30, RED)))
    assert not tracker.select(exclude=(20, 40)).found
    assert not tracker(make_frame((14, 30, RED))).found
    result = tracker(make_frame((18, 30, RED), (80, 50, PINK)))
    assert get_ids(result) == [2] and not result.mask[:, :60].any()


def run_out_and_back(tracker):
    """Move a square out to the right and back. Its left edge has another colour."""
    for left in [*range(94, 132, 4), *[200] * 3, *range(126, 60, -4)]:
        rgb = make_frame((left, 30, RED))
        rgb[30:54, left : left + 6] = EDGE
        yield tracker(rgb, no_refine=True)


def start_at_right(tracker):
    rgb = make_frame((90, 30, RED))
    rgb[30:54, 90:96] = EDGE
    tracker(rgb)


def test_excluded_object_stays_out_when_it_returns(tracker):
    start_at_right(tracker)
    tracker.edit([{"action": "exclude", "point": [105, 40]}])
    assert not any(result.found for result in run_out_and_back(tracker))


def test_target_gets_old_id_when_its_edge_returns_first(tracker):
    start_at_right(tracker)
    tracker.edit([{"action": "clear"}, {"action": "add", "point": [105, 40]}])
    for result in [*run_out_and_back(tracker)][-8:]:
        assert get_ids(result) == [1]
        assert compute_iou(result.mask, result.scene.rgb[..., 0] > 150) > 0.8


def test_chained_edits_apply_in_order(tracker):
    rgb = make_frame((10, 30, RED), (80, 50, PINK))
    tracker(rgb, no_refine=True)
    tracker.select(exclude=(20, 40))
    assert not tracker.select(exclude=(90, 60)).found
    tracker.edit([{"action": "add", "point": [20, 40]}])
    mask = tracker(rgb, no_refine=True).mask
    assert (mask[40, 20], mask[60, 90]) == (True, False)


def test_removed_part_stays_out_of_later_frames(tracker):
    def make_figure(left):
        return make_frame((left, 30, RED, 40), (left + 40, 44, (250, 60, 60), 14))

    tracker(make_figure(10), no_refine=True)
    tracker.edit([{"action": "remove", "stroke": [[57, 47], [57, 54]], "radius": 6}])
    for left in range(11, 20):
        mask = tracker(make_figure(left), no_refine=True).mask
        assert (mask[50, left + 20], mask[50, left + 48]) == (True, False)


def test_non_salient_neighbour_is_dropped_after_separation(tracker):
    for gap in [0] * 8 + [*range(2, 20, 2)]:
        rgb = make_frame((20, 30, RED, 20), (40 + gap, 26, DULL, 30))
        result = tracker(rgb, no_refine=True)
    assert compute_iou(result.mask, rgb[..., 0] > 200) > 0.8
