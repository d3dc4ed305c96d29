"""Convert each tracked frame to supervision's `Detections`, and annotate it.

python examples/to_supervision.py run.mcap annotated/
"""

import sys
from pathlib import Path

import numpy as np
import supervision as sv
from PIL import Image

import depthsal


def to_detections(result):
    """Return the objects of the tracked `result` as `sv.Detections`."""
    objects = result.objects
    if not objects:
        return sv.Detections.empty()
    return sv.Detections(
        xyxy=np.array([obj.box for obj in objects], float),
        mask=np.stack([obj.mask for obj in objects]),
        confidence=np.array([obj.confidence for obj in objects]),
        class_id=np.zeros(len(objects), int),
        tracker_id=np.array([obj.id for obj in objects]),
    )


def annotate_frame(result):
    """Return the frame of `result` with each object's mask, id and confidence."""
    image, detections = Image.fromarray(result.scene.rgb), to_detections(result)
    labels = [f"#{obj.id} {obj.confidence:.2f}" for obj in result.objects]
    image = sv.MaskAnnotator(color_lookup=sv.ColorLookup.TRACK).annotate(image, detections)
    return sv.LabelAnnotator(color_lookup=sv.ColorLookup.TRACK).annotate(image, detections, labels)


if __name__ == "__main__":
    tracker, output_directory = depthsal.Tracker(), Path(sys.argv[2])
    output_directory.mkdir(exist_ok=True)
    for index, (_, scene) in enumerate(depthsal.read_recording(sys.argv[1])):
        result = tracker(scene, all_objects=True, no_refine=True)
        annotate_frame(result).save(output_directory / f"{index:06d}.jpg")
