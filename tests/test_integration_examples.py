"""The examples for supervision, Open3D and Rerun, on a bag of a ray-cast plate."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from bag_builders import get_plate_centre, make_camera_messages, render_views, write_bag
from ray_casting import make_metric_result, render_box
from result_builders import compute_iou, read_pixels, write_model
from scipy.spatial.transform import Rotation
from synthetic_frames import make_wall

import depthsal

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture
def results(tmp_path, monkeypatch):
    """Return the results of the two frames of `run.mcap`, and of an empty frame without depth."""
    monkeypatch.chdir(tmp_path)
    predictor = depthsal.Predictor(write_model(tmp_path / "toy.onnx"))
    tracker, tracker_class = depthsal.Tracker(predictor), depthsal.Tracker
    monkeypatch.setattr(depthsal, "Tracker", lambda: tracker_class(predictor))
    path = write_bag("run.mcap", make_camera_messages(aligned=True, frame_count=2))
    scenes = [scene for _, scene in depthsal.read_recording(path)]
    return [tracker(scene, no_refine=True) for scene in [*scenes, make_wall(shape=(120, 160))]]


def run_example(library, output_path, monkeypatch):
    """Run the example for `library` on `run.mcap`, and return its globals."""
    pytest.importorskip(library, reason=f"the example needs {library}", exc_type=ImportError)
    monkeypatch.setattr(sys, "argv", ["example", "run.mcap", output_path])
    return runpy.run_path(str(EXAMPLES_DIRECTORY / f"to_{library}.py"), run_name="__main__")


def test_supervision_detections_match_plate(results, monkeypatch):
    example = run_example("supervision", "annotated", monkeypatch)
    rgb, depth, _ = render_views(1)
    detections, (rows, columns) = example["to_detections"](results[1]), np.nonzero(depth < 2000)
    assert detections.tracker_id.tolist() == [1]
    assert compute_iou(detections.mask[0], depth < 2000) > 0.9
    expected_box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert detections.xyxy[0] == pytest.approx(expected_box, abs=1)
    is_changed = (np.asarray(example["annotate_frame"](results[1])) != rgb).any(2)
    assert is_changed[detections.mask[0]].all() and is_changed[depth > 2000].mean() < 0.2
    assert read_pixels("annotated/000001.jpg").shape == rgb.shape
    np.testing.assert_array_equal(example["annotate_frame"](results[2]), results[2].scene.rgb)


def test_open3d_box_contains_its_cloud(results, monkeypatch):
    example = run_example("open3d", "clouds", monkeypatch)
    cloud = example["o3d"].io.read_point_cloud("clouds/000001-1.ply")
    assert cloud.get_center() == pytest.approx(get_plate_centre(1), abs=0.007)
    assert example["to_geometries"](results[2]) == {}
    axes = Rotation.from_euler("xyz", (30, 35, 20), degrees=True).as_matrix()
    result = make_metric_result(render_box((0, 0, 1), (0.3, 0.15, 0.08), axes))
    ((cloud, box),) = example["to_geometries"](result).values()
    inside = box.scale(1.05, box.center).get_point_indices_within_bounding_box(cloud.points)
    assert len(inside) > 0.99 * len(cloud.points)


def test_rerun_file_contains_boxes_of_plate(results, monkeypatch):
    example = run_example("rerun", "run.rrd", monkeypatch)
    from rerun.chunk import RrdReader

    chunks = RrdReader("run.rrd").stream().to_chunks()
    assert {"/camera", "/camera/rgb", "/camera/labels"} <= {chunk.entity_path for chunk in chunks}
    batches = (chunk.to_record_batch() for chunk in chunks if chunk.entity_path == "/boxes")
    centres = sorted(row[0] for batch in batches for row in batch["Boxes3D:centers"].to_pylist())
    np.testing.assert_allclose(centres, [get_plate_centre(0), get_plate_centre(1)], atol=0.007)
    with example["rr"].RecordingStream("empty") as recording:
        recording.save("empty.rrd")
        example["log_result"](recording, 0, results[2])
