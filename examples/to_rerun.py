"""Log each tracked frame to Rerun: its camera, image, labels and oriented boxes.

python examples/to_rerun.py run.mcap           # opens the viewer
python examples/to_rerun.py run.mcap run.rrd   # writes a file
"""

import sys

import rerun as rr

import depthsal


def log_result(recording, time, result):
    """Log the tracked `result` to the Rerun `recording`, at `time` in seconds."""
    scene = result.scene
    recording.set_time("time", duration=time)
    if camera := scene.intrinsics:
        pinhole = rr.Pinhole(
            focal_length=(camera.fx, camera.fy),
            principal_point=(camera.cx + 0.5, camera.cy + 0.5),  # from the pixel's corner
            resolution=scene.rgb.shape[1::-1],
        )
        recording.log("camera", pinhole)
    recording.log("camera/rgb", rr.Image(scene.rgb))
    recording.log("camera/labels", rr.SegmentationImage(result.labels))
    objects = [obj for obj in result.objects if obj.turned_box]
    boxes = rr.Boxes3D(
        centers=[obj.turned_box.centre for obj in objects],
        sizes=[obj.turned_box.size for obj in objects],
        quaternions=[obj.turned_box.quaternion for obj in objects],
        class_ids=[obj.id for obj in objects],
        labels=[f"#{obj.id} {obj.confidence:.2f}" for obj in objects],
    )
    recording.log("boxes", boxes)


if __name__ == "__main__":
    tracker = depthsal.Tracker()
    with rr.RecordingStream("depthsal") as recording:
        if len(sys.argv) > 2:
            recording.save(sys.argv[2])
        else:
            recording.spawn()
        recording.log("/", rr.ViewCoordinates.RDF, static=True)  # x right, y down, z forward
        for time, scene in depthsal.read_recording(sys.argv[1]):
            log_result(recording, time, tracker(scene, all_objects=True, no_refine=True))
