"""Temporal smoothing and tracking within one shot, the frames between two scene cuts."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from depthsal.arrays import Float32Array, Shape
from depthsal.ops.labels import expand_labels, find_label_rois
from depthsal.ops.resize import resize, resize_nearest, upsample_channels
from depthsal.runtime.model import ENHANCED_DEPTH_OUTPUT, Model, Prediction
from depthsal.runtime.preprocessing import get_input_shape
from depthsal.scene import Scene
from depthsal.segmentation.instances import (
    add_all_instances,
    detect_instances,
    estimate_object_confidence,
    match_labels,
    merge_fragments,
)
from depthsal.segmentation.measurement import TrackState
from depthsal.segmentation.saliency import segment_saliency
from depthsal.segmentation.structures import Segmentation
from depthsal.tracking.association import CONFIRMATION_FRAMES, TrackSet, locate_targets
from depthsal.tracking.foveation import FoveatedWarp
from depthsal.tracking.motion import FlowWarp, Motion, Thumbnail, blur_map
from depthsal.tracking.tracks import MIN_VISIBLE_FRACTION, compute_colour_bins, describe_regions

type SelectionMode = Literal["salient", "all", "targets"]
"""Which objects a result contains. Targets are the objects that the user selected."""

_PRIOR_WEIGHT = 0.8
"""The maximum weight of the prior, which is the previous frame's map warped by optical flow."""
_MIN_FLOW_CONSISTENCY = 0.3
"""The flow consistency above which a pixel keeps its track."""
_BACKGROUND_SCALE = 0.3
"""The minimum scale of the background in a foveated frame."""
_MAX_SKIPPED_FRAMES = 2
"""The number of consecutive frames for which the instance head may be skipped."""
_MAX_CHANGED_FRACTION = 0.02
"""The fraction of the salient area that may change in a frame that skips the instance head."""
_LABEL_GROWTH_PIXELS = 12
"""The distance, in map pixels, over which a track grows into unlabelled foreground."""


class Shot:
    """The tracking state of one shot: the smoothed probability map and the tracks.

    Every visible object is tracked, selected or not, so that none is mistaken for a selected one.
    """

    def __init__(
        self, model: Model, thumbnail: Thumbnail, frame_shape: Shape, new_ids: Iterator[int]
    ) -> None:
        self._model, self._new_ids, self.thumbnail = model, new_ids, thumbnail
        self._shape = get_input_shape(model.info.inputs.with_size(model.video_size), frame_shape)
        self._track_set = TrackSet(self._shape)
        self._probability = np.zeros(self._shape, np.float32)
        self._scribbled = np.zeros(self._shape, np.float32)
        """The targets' `Segmentation.scribbled`, propagated by optical flow."""
        self._skipped_frames = 0
        self._has_retained_objects = False

    def process_frame(
        self,
        scene: Scene,
        thumbnail: Thumbnail,
        motion: Motion,
        threshold: float,
        mode: SelectionMode,
    ) -> tuple[Prediction, Segmentation]:
        """Return the prediction and the tracked segmentation of the next frame, `scene`."""
        self.thumbnail, flow_warp = thumbnail, FlowWarp(motion.flow, self._shape)
        consistency = upsample_channels(motion.consistency, self._shape)
        prior = flow_warp(self._probability)
        self._track_set.propagate(flow_warp, consistency > _MIN_FLOW_CONSISTENCY, motion.pan)
        if self._scribbled.any():
            self._scribbled = flow_warp(self._scribbled) * (consistency > _MIN_FLOW_CONSISTENCY)

        foveation = self._choose_foveation(prior, mode)
        warped = foveation.warp_scene(scene) if foveation else scene
        prediction = self._model.predict(warped, self._model.video_size)
        salient = segment_saliency(prediction.maps["saliency"], threshold)
        current = foveation.unwarp_map(salient.probability) if foveation else salient.probability
        if mode == "salient" and self._can_skip_head(current, prior):
            self._skipped_frames += 1
        else:
            detected, confidence_map = self._detect_objects(prediction, salient, foveation, mode)
            current = self._associate_objects(detected, confidence_map, current, prior, mode)
            self._skipped_frames = 0
        if foveation:
            prediction = _unwarp_prediction(prediction, scene, foveation)

        has_no_prior = motion.is_cut or (mode == "targets" and prior.max() <= 0.5)
        self._probability = current if has_no_prior else _blend_maps(current, prior, consistency)
        segmentation = self._build_segmentation(mode, prediction.maps["saliency"])
        if mode == "salient":
            maps = {**prediction.maps, "saliency": segmentation.probability}
            prediction = replace(prediction, maps=maps)
        return prediction, segmentation

    def get_track_states(self) -> dict[int, TrackState]:
        """Return the current state of each track that has an id, by that id."""
        tracks = self._track_set.tracks.values()
        return {track.id: TrackState(track.confidence, track.boxes) for track in tracks if track.id}

    def set_targets(self, segmentation: Segmentation) -> Segmentation:
        """Track only the objects of the latest frame's `segmentation`. Return it with their ids."""
        assert segmentation.labels is not None
        track_set, labels = self._track_set, resize_nearest(segmentation.labels, self._shape)
        colour_bins = compute_colour_bins(self.thumbnail.rgb, self._shape)
        track_set.clear_targets()
        regions = describe_regions(labels, int(segmentation.labels.max()), colour_bins)
        track_ids = {}
        for label in find_label_rois(segmentation.labels):
            key = track_set.add_target(labels == label, regions.create_track(label - 1))
            track_ids[label] = self._assign_id(key)
        self._probability = resize(segmentation.probability, self._shape)
        self._scribbled = np.zeros(self._shape, np.float32)
        if segmentation.scribbled is not None:  # unless a later edit has reverted it
            scribbled = resize_nearest(segmentation.scribbled, self._shape)
            self._scribbled += scribbled * ((scribbled > 0) == (labels > 0))
        return replace(segmentation, track_ids=track_ids)

    def exclude_tracks(self, track_ids: Collection[int | None]) -> None:
        """Omit the objects with `track_ids` from later results. New objects may still appear."""
        for track in self._track_set.tracks.values():
            if track.id in track_ids:
                track.is_excluded, track.is_target = True, False

    def _choose_foveation(self, prior: Float32Array, mode: SelectionMode) -> FoveatedWarp | None:
        """Magnify only a reliable `prior`: the model finds an object in whatever is magnified."""
        mask, is_reliable = prior > 0.4, mode == "salient"
        if mode == "targets":
            area = sum(self._track_set.tracks[key].area for key in self._track_set.target_keys)
            is_reliable = bool(mask.mean() > MIN_VISIBLE_FRACTION * area)
        should_zoom = is_reliable and mask.any() and "zoom" in self._model.info.abilities
        return FoveatedWarp.from_mask(mask, _BACKGROUND_SCALE) if should_zoom else None

    def _can_skip_head(self, salient: Float32Array, prior: Float32Array) -> bool:
        """Return whether the `salient` map shows only the objects that are already tracked."""
        if self._has_retained_objects or self._skipped_frames >= _MAX_SKIPPED_FRAMES:
            return False
        tracks = self._track_set.tracks.values()
        if any(t.is_excluded and t.missed_frames for t in tracks) and not all(t.id for t in tracks):
            return False  # an excluded object may be returning
        mask, tracked = salient > 0.5, (self._track_set.key_map > 0) & (prior > 0.5)
        added = mask & ~expand_labels(tracked, steps=3)
        changed = added | (tracked & ~expand_labels(mask, steps=3))
        return bool(np.count_nonzero(changed) < _MAX_CHANGED_FRACTION * np.count_nonzero(mask))

    def _detect_objects(
        self,
        prediction: Prediction,
        salient: Segmentation,
        foveation: FoveatedWarp | None,
        mode: SelectionMode,
    ) -> tuple[Segmentation, Float32Array]:
        """Run the instance head. Return all objects and a map of their confidences, unwarped."""
        outputs = self._model.run_instance_head(prediction)
        instances = detect_instances(outputs, prediction.maps["saliency"])
        if foveation is None:  # the warp bends straight lines
            instances = merge_fragments(instances, prediction.guidance_scene)
        detected = add_all_instances(salient, instances, split_parts=mode != "salient")
        labels = detected.labels
        assert labels is not None
        confidences = np.zeros(detected.max_label + 1, np.float32)
        for label in range(1, len(confidences)):
            confidences[label] = estimate_object_confidence(labels == label, instances)
        if foveation:
            labels = foveation.unwarp_labels(labels)
            detected = Segmentation(foveation.unwarp_map(detected.probability), labels=labels)
        return detected, confidences.take(labels)

    def _associate_objects(
        self,
        detected: Segmentation,
        confidence_map: Float32Array,
        salient: Float32Array,
        prior: Float32Array,
        mode: SelectionMode,
    ) -> Float32Array:
        """Match the `detected` objects to tracks. Return the map of those that `mode` selects."""
        track_set = self._track_set
        colour_bins = compute_colour_bins(self.thumbnail.rgb, self._shape)
        if mode == "targets":
            detected = locate_targets(
                track_set, salient, detected, prior > 0.5, colour_bins, self._scribbled
            )
        labels = detected.labels
        assert labels is not None
        keys = track_set.update(labels, colour_bins)
        track_set.update_confidences(keys.take(labels), confidence_map)
        if mode == "all":
            return detected.probability
        if mode == "targets":
            target_labels = np.flatnonzero(np.isin(keys, track_set.target_keys))
            return detected.keep_labels(target_labels).probability
        # An object that has long been salient is retained when the saliency map misses it.
        areas = np.bincount(labels.ravel())
        salient_areas, prior_areas = (
            np.bincount(labels[values > 0.5], minlength=len(areas)) for values in (salient, prior)
        )
        retained = [
            label
            for label in np.flatnonzero(keys).tolist()
            if salient_areas[label] <= areas[label] / 2 < prior_areas[label]
            and track_set.tracks[int(keys[label])].salient_frames >= CONFIRMATION_FRAMES
        ]
        self._has_retained_objects = bool(retained)
        if not retained:
            return salient
        return np.maximum(salient, detected.keep_labels(retained).probability)

    def _build_segmentation(self, mode: SelectionMode, saliency: Float32Array) -> Segmentation:
        """Label the smoothed probability map with track keys, and assign ids to new tracks."""
        track_set, tracks, probability = self._track_set, self._track_set.tracks, self._probability
        if mode == "salient":  # a new object would otherwise fade in as small components
            probability = segment_saliency(probability, 0.5).probability
        mask, key_map = probability > 0.5, track_set.key_map
        if mode == "targets":
            selected = track_set.get_mask(track_set.target_keys)
        else:
            selected = match_labels(key_map, mask).take(key_map)
        labels = expand_labels(key_map * (selected & mask), mask, _LABEL_GROWTH_PIXELS)
        if mode == "salient":
            labels = np.where(labels > 0, labels, key_map * mask)
        segmentation = Segmentation(probability * ((labels > 0) | ~mask), "tracker", labels)
        scores = segmentation.compute_scores(saliency)
        keys = np.flatnonzero(np.bincount(labels.ravel())).tolist()
        keys = [key for key in keys if key and not track_set.is_suppressed(key)]
        # New ids are assigned by descending score, which is the order of a single image's objects.
        track_ids = {key: self._assign_id(key) for key in sorted(keys, key=lambda k: -scores[k])}
        for key in keys if mode == "salient" else ():
            tracks[key].salient_frames += 1
        if mode == "targets":
            excluded = (key_map > 0) & ~selected & ~mask
            segmentation = replace(segmentation, source="user", excluded=excluded)
        elif any(track.is_excluded for track in tracks.values()):
            segmentation = replace(segmentation.keep_labels(keys), source="user")
        return replace(segmentation, track_ids=track_ids)

    def _assign_id(self, key: int) -> int:
        track = self._track_set.tracks[key]
        track.id = track.id or next(self._new_ids)
        return track.id


def _unwarp_prediction(warped: Prediction, scene: Scene, foveation: FoveatedWarp) -> Prediction:
    """Convert a prediction on the foveated `scene`. The head's inputs cannot be unwarped."""
    names = warped.maps.keys() & {"saliency", ENHANCED_DEPTH_OUTPUT}
    maps = {name: foveation.unwarp_map(warped.maps[name]) for name in names}
    scene = replace(scene, notes=tuple(dict.fromkeys([*scene.notes, *warped.scene.notes])))
    return replace(warped, scene=scene, maps=maps, head_inputs=None)


def _blend_maps(
    current: Float32Array, prior: Float32Array, consistency: Float32Array
) -> Float32Array:
    """Blend `prior` into the `current` map, where the flow is consistent or the map uncertain."""
    uncertainty = np.sqrt(np.abs(4 * current * (1 - current)))
    difference = prior - current
    # The flow is too coarse to locate a boundary, so thin differences are left to the model.
    limit = 1.3 * np.abs(blur_map(difference))
    weight = _PRIOR_WEIGHT * (uncertainty + (1 - uncertainty) * consistency)
    return current + weight * np.clip(difference, -limit, limit)
