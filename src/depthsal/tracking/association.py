"""Data association: matching of a frame's objects to tracks, by overlap and by appearance."""

from itertools import count

import numpy as np

from depthsal.arrays import Float32Array, Float64Array, Mask, Shape
from depthsal.ops.components import label_components
from depthsal.ops.labels import expand_labels
from depthsal.segmentation.instances import match_labels
from depthsal.segmentation.structures import Segmentation
from depthsal.tracking.motion import FlowWarp
from depthsal.tracking.tracks import (
    MAX_AGE,
    MIN_VISIBLE_FRACTION,
    SAME_OBJECT_SIMILARITY,
    Descriptors,
    Track,
    describe_regions,
)

CONFIRMATION_FRAMES = 5
"""The number of frames after which a change in the model's output is not temporal flicker."""
_MAX_MERGED_FRAMES = 30
"""The number of frames for which two objects stay separate although the model merges them."""
_MIN_IOU = 0.1
"""The minimum IoU of a detection with a track's flow-propagated mask."""
_MIN_SIMILARITY = 0.65
"""The minimum colour similarity of a match by overlap."""
_MIN_AREA_RATIO = 0.4
"""The minimum ratio of the smaller area to the larger, for a match by appearance alone."""
_MAX_FRAGMENTS_FRACTION = 0.9
"""The fraction of a track's area above which several regions are objects and not its fragments."""
_RESERVED_RADIUS = 8
"""The distance, in map pixels, within which a pixel goes to the nearest target."""
_MAX_LOST_TRACKS = 100
_MAX_BACKGROUND_AGE = 60_000
"""The number of frames at which the uint16 `background_age` saturates."""


class TrackSet:
    """The tracks of one shot. A track's key is an internal label from 1, which may be reused."""

    def __init__(self, shape: Shape) -> None:
        self.tracks: dict[int, Track] = {}
        self.key_map = np.zeros(shape, np.uint16)
        """The key of the track at each pixel, or 0."""
        self._votes = np.zeros(shape, np.int8)
        """For each pixel, the number of contradicting frames after which it changes its track."""
        self.background_age = np.zeros(shape, np.uint16)
        """The number of frames for which each pixel has been visible and outside all targets."""

    @property
    def target_keys(self) -> list[int]:
        """The keys of the tracks that the user selected."""
        return [key for key, track in self.tracks.items() if track.is_target]

    def propagate(self, warp: FlowWarp, consistent: Mask, pan: np.ndarray) -> None:
        """Warp the state to the next frame, and clear it where the flow is not `consistent`."""
        self.key_map = warp.sample_nearest(self.key_map) * consistent
        self._votes = warp.sample_nearest(self._votes) * consistent
        if self.target_keys:
            age = warp.sample_nearest(self.background_age).clip(max=_MAX_BACKGROUND_AGE)
            self.background_age = (age + 1) * consistent
        for track in self.tracks.values():
            track.centre = track.centre + pan
            track.age += 1
            track.occluded_frames += 1

    def update(self, labels: np.ndarray, colour_bins: np.ndarray) -> np.ndarray:
        """Associate a frame's `labels` with tracks. Return each label's key, and 0 for label 0."""
        regions = describe_regions(labels, int(labels.max()), colour_bins)
        keys = np.zeros(len(regions.area) + 1, np.uint16)
        matches = self._rank_matches(labels, regions)
        for row, key in matches:
            matched = keys[1:] == key
            if not keys[row + 1] and (
                not matched.any() or _is_fragment(regions, row, matched, self.tracks[key])
            ):
                keys[row + 1] = key
        self._merge_provisional_tracks(matches, keys)
        for row in np.flatnonzero((keys[1:] == 0) & (regions.area > 0)).tolist():
            keys[row + 1] = self._add_track(regions.create_track(row))
        for key, track in self.tracks.items():
            if (matched := keys[1:] == key).any():
                track.update(*regions.merge_rows(matched))
            else:
                track.missed_frames += 1
        self._update_key_map(keys.take(labels))
        if target_keys := self.target_keys:
            self.background_age *= ~np.isin(keys, target_keys).take(labels)
        self._remove_lost_tracks()
        return keys

    def update_confidences(self, keys: np.ndarray, confidence_map: Float32Array) -> None:
        """Blend the mean of `confidence_map` under each track's `keys` (h, w) into the track."""
        count, mask = max(self.tracks, default=0) + 1, keys > 0
        sums = np.bincount(keys[mask], confidence_map[mask], count)
        means = sums / np.bincount(keys[mask], minlength=count).clip(min=1)
        for key, track in self.tracks.items():
            mean = float(means[key])
            track.confidence = mean if track.confidence is None else (track.confidence + mean) / 2

    def clear_targets(self) -> None:
        """Deselect all tracks. Everything that is visible then counts as background."""
        self.background_age[:] = _MAX_BACKGROUND_AGE
        for track in self.tracks.values():
            track.is_target = False

    def add_target(self, mask: Mask, track: Track) -> int:
        """Add `track` at `mask`, with the id of a track with an IoU above 0.5. Return its key."""
        ious = _compute_ious(mask, self.key_map, max(self.tracks, default=0) + 1)[-1]
        key, track.is_target = int(ious.argmax()), True
        if key and ious[key] > 0.5 and not self.tracks[key].is_target:
            self.key_map[self.key_map == key] = 0
            track.id, track.boxes = self.tracks[key].id, self.tracks[key].boxes
            self.tracks[key] = track
        else:
            key = self._add_track(track)
        self.key_map[mask], self.background_age[mask] = key, 0
        self._votes[mask] = CONFIRMATION_FRAMES
        return key

    def get_mask(self, keys: list[int]) -> Mask:
        """Return the pixels of the tracks with `keys`."""
        lookup = np.zeros(max(self.tracks, default=0) + 1, bool)
        lookup[keys] = True
        return lookup.take(self.key_map)

    def is_suppressed(self, key: int) -> bool:
        """Return whether the track `key` is excluded, or may be the edge of a returning one."""
        track = self.tracks[key]
        if track.id or track.is_target:
            return track.is_excluded
        edges = self.key_map[[0, -1]], self.key_map[:, [0, -1]]
        return any((edge == key).any() for edge in edges) and any(
            other.is_excluded
            and track.age < other.occluded_frames
            and track.area < other.area
            and other.is_near_path(track.centre)
            for other in self.tracks.values()
        )

    def _merge_provisional_tracks(self, matches: list[tuple[int, int]], keys: np.ndarray) -> None:
        """Merge each track that a returning object's first pixels started into its own track."""
        for row, key in matches:
            owner = int(keys[row + 1])
            if key in keys or key not in self.tracks or not owner:
                continue
            track = self.tracks[key]
            is_edited = track.is_target or track.is_excluded
            if not is_edited and track.age < self.tracks[owner].occluded_frames:
                del self.tracks[key]
                self.key_map[self.key_map == key] = owner

    def _add_track(self, track: Track) -> int:
        key = next(key for key in count(1) if key not in self.tracks)
        self.tracks[key] = track
        return key

    def _rank_matches(self, labels: np.ndarray, regions: Descriptors) -> list[tuple[int, int]]:
        """Return the admissible pairs of a row of `regions` and a track key, best first."""
        if not self.tracks or not len(regions.area):
            return []
        keys, tracks = list(self.tracks), list(self.tracks.values())
        similarity = regions.histogram @ np.transpose([track.histogram for track in tracks])
        ious = _compute_ious(labels, self.key_map, max(keys) + 1)[1:, keys]
        area_ratios = regions.area[:, None] / [max(track.area, 1e-9) for track in tracks]
        ages, is_target = np.array([(track.age, track.is_target) for track in tracks]).T
        # A partial match of a leaving target must be very similar, or it may be the background.
        is_partial = (is_target > 0) & ((area_ratios < MIN_VISIBLE_FRACTION) | (ious < 0.5))
        min_similarity = np.where(is_partial, SAME_OBJECT_SIMILARITY, _MIN_SIMILARITY)
        scores = np.where((ious > _MIN_IOU) & (similarity > min_similarity), 2 + ious, 0)
        overlap_scores = scores.copy()
        is_similar = (scores == 0) & (similarity > SAME_OBJECT_SIMILARITY)
        for row, column in np.argwhere(is_similar).tolist():
            track = tracks[column]
            # The first pixels of a returning object may have started a track; outrank it.
            has_rival = overlap_scores[row].any()
            is_older = ages[overlap_scores[row].argmax()] < track.occluded_frames
            visible_area = regions.area[overlap_scores[:, column] > 0].sum()
            is_return = track.id and has_rival and is_older and visible_area < regions.area[row] / 2
            is_plausible = track.is_near_path(regions.centre[row])
            has_same_size = _MIN_AREA_RATIO < area_ratios[row, column] < 1 / _MIN_AREA_RATIO
            if track.is_target:  # it cannot be a region that was visible at the same time
                background_age = self.background_age[labels == row + 1]
                is_background = background_age > track.missed_frames + CONFIRMATION_FRAMES
                is_plausible = (is_plausible or has_same_size) and is_background.mean() < 0.5
            elif track.is_excluded:
                is_plausible |= has_same_size and not visible_area
            if is_plausible:
                scores[row, column] = similarity[row, column] + (3 if is_return else 0)
        rows, columns = np.nonzero(scores)
        order = np.argsort(-scores[rows, columns], kind="stable")
        return [(int(rows[index]), keys[columns[index]]) for index in order]

    def _update_key_map(self, detected: np.ndarray) -> None:
        """Apply the `detected` keys with hysteresis: a pixel changes when its votes run out.

        Votes are capped at `CONFIRMATION_FRAMES`, or at `_MAX_MERGED_FRAMES` where objects merged.
        """
        missed_keys = [key for key, track in self.tracks.items() if track.missed_frames]
        merged = self.get_mask(missed_keys) & (detected > 0)
        max_votes = np.where(merged, np.int8(_MAX_MERGED_FRAMES), np.int8(CONFIRMATION_FRAMES))
        incremented = np.minimum(self._votes + 1, _MAX_MERGED_FRAMES)
        decremented = np.minimum(self._votes, max_votes) - 1
        votes = np.where(detected == self.key_map, incremented, decremented)
        changed = (votes < 0) | (self.key_map == 0)
        # The merged detection would otherwise spread along the other object's boundary.
        boundary = expand_labels(self.key_map * (merged & ~changed), changed & (detected > 0), 2)
        self.key_map = np.where(changed, np.where(boundary > 0, boundary, detected), self.key_map)
        self._votes = np.where(changed, boundary == 0, votes)

    def _remove_lost_tracks(self) -> None:
        lost = [
            (key, track)
            for key, track in self.tracks.items()
            if track.missed_frames and not (track.is_target or track.is_excluded)
        ]
        for rank, (key, track) in enumerate(sorted(lost, key=lambda item: item[1].missed_frames)):
            max_age = MAX_AGE if track.id else CONFIRMATION_FRAMES
            if track.missed_frames > max_age or rank >= _MAX_LOST_TRACKS:
                del self.tracks[key]
                self.key_map[self.key_map == key] = 0


def _is_fragment(regions: Descriptors, row: int, matched: Mask, track: Track) -> bool:
    """Return whether `row` and the `matched` rows are fragments of `track` around an occluder."""
    area = regions.area[matched].sum() + regions.area[row]
    is_similar = regions.histogram[row] @ track.histogram > SAME_OBJECT_SIMILARITY
    return bool(area < _MAX_FRAGMENTS_FRACTION * track.area and is_similar)


def _compute_ious(labels: np.ndarray, key_map: np.ndarray, key_count: int) -> Float64Array:
    """Return the IoU matrix of `labels` and the `key_count` keys of `key_map`."""
    pairs = labels[::2, ::2].astype(np.intp) * key_count + key_map[::2, ::2]
    counts = np.bincount(pairs.ravel(), minlength=(int(labels.max()) + 1) * key_count)
    overlaps = counts.reshape(-1, key_count)
    return overlaps / np.maximum(overlaps.sum(1, keepdims=True) + overlaps.sum(0) - overlaps, 1)


def locate_targets(
    track_set: TrackSet,
    salient: Float32Array,
    detected: Segmentation,
    prior_mask: Mask,
    colour_bins: np.ndarray,
    scribbled: Float32Array,
) -> Segmentation:
    """Return the `detected` objects, with one label for each target at its expected position.

    In order of preference, a target is a component of the `salient` map, a union of instances,
    that union without the background, or its part of the flow-propagated `prior_mask`.
    The flow-propagated `scribbled` map adds pixels where it is near 1, and removes them near -1.
    """
    assert detected.labels is not None
    labels, probability = detected.labels.astype(np.uint16), detected.probability
    components, keys = label_components(salient > 0.5).labels, track_set.target_keys
    target_map = track_set.key_map * track_set.get_mask(keys)
    nearest_target = expand_labels(target_map, steps=_RESERVED_RADIUS * (len(keys) > 1))
    for key in keys:
        track, expected = track_set.tracks[key], track_set.get_mask([key]) & prior_mask
        available = (nearest_target == key) | (nearest_target == 0)
        mask = match_labels(components, expected).take(components)
        if not (mask & ~available).any() and _is_plausible(mask, expected, track, colour_bins):
            probability = np.where(expand_labels(mask, steps=3), salient, probability)
        else:
            mask = match_labels(detected.labels, expected).take(detected.labels) & available
            if not _is_plausible(mask, expected, track, colour_bins):
                mask &= track_set.background_age <= CONFIRMATION_FRAMES
            # The remains of a mostly occluded target would drift onto the background.
            is_visible = expected.mean() > MIN_VISIBLE_FRACTION * track.area
            if is_visible and not _is_mostly_covered(expected, mask):
                mask |= expected
                probability = np.where(expected, np.float32(1), probability)
        kept, removed = expected & (scribbled > 0.5), mask & (scribbled < -0.5)
        probability = np.where(kept | removed, kept, probability)
        labels[mask | kept] = labels.max() + 1
    return Segmentation(probability, labels=labels * (probability > 0.5))


def _is_plausible(mask: Mask, expected: Mask, track: Track, colour_bins: np.ndarray) -> bool:
    """Return False if `mask` grew or changed colour, which means that it includes a neighbour."""
    if MIN_VISIBLE_FRACTION * mask.mean() > track.area or not _is_mostly_covered(expected, mask):
        return False
    histogram = describe_regions(mask, 1, colour_bins).histogram[0]
    return bool(histogram @ track.histogram > SAME_OBJECT_SIMILARITY)


def _is_mostly_covered(expected: Mask, mask: Mask) -> bool:
    return bool(np.count_nonzero(mask & expected) > np.count_nonzero(expected) / 2)
