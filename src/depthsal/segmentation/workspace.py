"""The regions that are excluded from the workspace: large planes, and distant objects."""

import math
from dataclasses import replace

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.scene_validation import DepthDropoutScene
from depthsal.ops.components import label_components
from depthsal.runtime.model import Prediction
from depthsal.scene import Scene, is_positive_number
from depthsal.segmentation.measurement import measure_distance
from depthsal.segmentation.planes import DepthGrid, is_background_plane
from depthsal.segmentation.regions import locate_objects
from depthsal.segmentation.structures import Segmentation


def remove_background_planes(segmentation: Segmentation, prediction: Prediction) -> Segmentation:
    """Return `segmentation` without walls, floors and tables, if the depth is metric.

    Without labels, its connected components are tested, so that the instance head need not run.
    """
    if (grid := DepthGrid.from_scene(prediction.guidance_scene)) is None:
        return segmentation
    labels = segmentation.labels
    labels = label_components(segmentation.mask).labels if labels is None else labels
    labelled = replace(segmentation, labels=labels)
    present = set(np.flatnonzero(np.bincount(labels.ravel())).tolist()) - {0}
    scores = labelled.compute_scores(prediction.maps["saliency"])
    planes = {n for n in present if is_background_plane(labels == n, grid, scores[n] > 0.5)}
    if not planes:
        return segmentation
    retained = labelled.keep_labels(present - planes)
    return replace(retained, labels=None) if segmentation.labels is None else retained


def find_distant_labels(
    segmentation: Segmentation, prediction: Prediction, max_distance: float
) -> set[int]:
    """Return the labels of the objects in `segmentation` that are beyond `max_distance` metres.

    They include any object without valid depth, as it may be beyond the sensor's range.
    """
    return {
        detection.label
        for detection in locate_objects(segmentation, prediction)
        if (measure_distance(detection, prediction.scene) or math.inf) > max_distance
    }


def validate_max_distance(max_distance: object, scene: Scene | None = None) -> None:
    """Raise `DepthsalError` unless `max_distance` is None, or valid and applicable to `scene`.

    It applies to a recording's frame that lacks depth, whose objects all have unknown distances.
    """
    if max_distance is None:
        return
    option = format_option("max_distance")
    if not is_positive_number(max_distance):
        raise UsageError(f"{option} must be a number of metres above 0, got {max_distance!r}")
    if scene and not (scene.depth or isinstance(scene, DepthDropoutScene)):
        raise DepthsalError(f"{option} requires metric depth, but the image has no depth map")
    if scene and scene.depth and not scene.depth.units_per_metre:
        advice = f"specify its unit, such as {format_option('depth_scale', 1000)} for millimetres"
        raise DepthsalError(f"{option} requires metric depth; {advice}")
