"""The transform between two coordinate frames of a bag at a given time, as tf2 defines it."""

import math
import sys
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from depthsal.arrays import Float64Array

if TYPE_CHECKING:
    from depthsal.io.rosbag.bag import Bag

type TimeConverter = Callable[[float, Any], float]
"""Converts a receive time and an optional header to seconds on the images' clock."""
type _Pose = tuple[float, ...]
"""A translation (x, y, z) in metres, followed by a quaternion (x, y, z, w)."""

_MAX_EXTRAPOLATION_SECONDS = 0.05
"""How long before its first or after its last sample a moving link keeps that sample's pose."""


class _Sample(NamedTuple):
    time: float
    parent: str
    pose: _Pose


class _Link:
    """The samples of one child frame in order of time, packed into 72 bytes each."""

    def __init__(self) -> None:
        self.times, self._poses = array("d"), array("d")
        self._parents: list[str] = []

    def __getitem__(self, index: int) -> _Sample:
        index = range(len(self.times))[index]
        pose = tuple(self._poses[7 * index : 7 * index + 7])
        return _Sample(self.times[index], self._parents[index], pose)

    def add_sample(self, time: float, parent: str, pose: _Pose) -> None:
        index = bisect_right(self.times, time)
        if index > 1 and self[index - 2][1:] == self[index - 1][1:] == (parent, pose):
            self.times[index - 1] = time  # the first and last samples of a constant run suffice
        else:
            self.times.insert(index, time)
            self._parents.insert(index, sys.intern(parent))
            self._poses[7 * index : 7 * index] = array("d", pose)


class TransformHistory:
    """The links of a bag's TF tree that lie between the frames `source` and `target`."""

    def __init__(self, bag: Bag, source: str, target: str, convert_time: TimeConverter) -> None:
        self._bag, self._source, self._target = bag, source, target
        self._convert_time = convert_time
        self._parents: defaultdict[str, set[str]] = defaultdict(set)
        self._links: dict[str, _Link] = {}
        self._invalid_counts: Counter[str] = Counter()
        for receive_time, child, parent, edge in self._iter_edges("tf_static", lambda _: True):
            self._parents[child].add(parent)
            self._add_sample(convert_time(receive_time, None), child, parent, edge)
        self._static_frames = set(self._links)
        if not self._list_ancestors(source) & self._list_ancestors(target):
            while not self._read_moving_links():
                pass

    @property
    def invalid_count(self) -> int:
        """The number of skipped transforms, which are not finite or have a zero quaternion."""
        return self._invalid_counts.total()

    def look_up(self, time: float) -> tuple[Float64Array | None, bool]:
        """Return the 4×4 source-to-target transform at `time`, or None if no path connects them.

        The second value is whether `time` is outside the recorded interval of a moving link.
        """
        from_source = self._compose_chain(self._source, time)
        from_target = self._compose_chain(self._target, time)
        for frame_id, (matrix, is_extrapolated) in from_source.items():
            if frame_id in from_target:
                target_matrix, is_target_extrapolated = from_target[frame_id]
                transform = np.linalg.inv(target_matrix) @ matrix
                return transform, is_extrapolated or is_target_extrapolated
        return None, False

    def _read_moving_links(self) -> bool:
        """Store the `/tf` samples of the links on the path, so that other joints cost nothing.

        Return False, for the caller to repeat the pass, as soon as the path gains a frame.
        """
        frames = self._list_path_frames()
        self._discard_links(frames)

        def is_needed(data: bytes) -> bool:
            serialized = bytes(data)
            return any(frame_id.encode() in serialized for frame_id in frames)

        for receive_time, child, parent, edge in self._iter_edges("tf", is_needed):
            if child not in self._static_frames and parent not in self._parents[child]:
                self._parents[child].add(parent)
                previous_frames, frames = frames, self._list_path_frames()
                self._discard_links(previous_frames - frames)
                if frames - previous_frames:
                    return False
            if child in frames:
                self._add_sample(self._convert_time(receive_time, edge.header), child, parent, edge)
        return True

    def _list_path_frames(self) -> set[str]:
        """Return the moving frames whose links may lie between the source and the target."""
        source, target = map(self._list_ancestors, (self._source, self._target))
        has_reparenting = any(len(self._parents[child]) > 1 for child in source | target)
        return (source | target if has_reparenting else source ^ target) - self._static_frames

    def _add_sample(self, time: float, child: str, parent: str, edge: Any) -> None:
        if (pose := _to_pose(edge.transform)) is None:
            self._invalid_counts[child] += 1
        else:
            self._links.setdefault(child, _Link()).add_sample(time, parent, pose)

    def _discard_links(self, frames: set[str]) -> None:
        for frame_id in frames:
            self._links.pop(frame_id, None)
            del self._invalid_counts[frame_id]

    def _iter_edges(
        self, basename: str, is_needed: Callable[[bytes], bool]
    ) -> Iterator[tuple[float, str, str, Any]]:
        """Yield the receive time, child id, parent id and content of each `TransformStamped`."""
        for topic in self._bag.list_topics("TFMessage", "tfMessage"):
            if topic.rpartition("/")[2] == basename:
                for message in self._bag.read_messages(topic, is_needed):
                    for edge in message.content.transforms:
                        child, parent = edge.child_frame_id, edge.header.frame_id
                        yield message.receive_time, child.strip("/"), parent.strip("/"), edge

    def _list_ancestors(self, frame_id: str) -> set[str]:
        """Return `frame_id` and every frame that is its ancestor at any time."""
        ancestors, pending = {frame_id}, [frame_id]
        while pending:
            parents = self._parents[pending.pop()] - ancestors
            ancestors |= parents
            pending += parents
        return ancestors

    def _compose_chain(self, frame_id: str, time: float) -> dict[str, tuple[Float64Array, bool]]:
        """Map `frame_id` and its ancestors to the transform into them, and its extrapolation."""
        chain = {frame_id: (np.eye(4), False)}
        while link := self._links.get(frame_id):
            index, count = bisect_right(link.times, time), len(link.times)
            sample, is_extrapolated = link[max(index - 1, 0)], False
            pose = sample.pose
            if frame_id not in self._static_frames:
                if 0 < index < count:
                    pose = _interpolate_pose(sample, link[index], time)
                elif abs(time - sample.time) > _MAX_EXTRAPOLATION_SECONDS:
                    neighbour = link[max(count - 2, 0) if index else min(1, count - 1)]
                    is_extrapolated = not np.allclose(pose, neighbour.pose, rtol=0, atol=1e-4)
            if sample.parent in chain:
                break
            matrix, was_extrapolated = chain[frame_id]
            frame_id = sample.parent
            chain[frame_id] = _build_matrix(pose) @ matrix, was_extrapolated or is_extrapolated
        return chain


def to_matrix(transform: Any) -> Float64Array | None:
    """Convert `transform`, a `geometry_msgs/Transform`, to a 4×4 matrix; None if it is invalid."""
    pose = _to_pose(transform)
    return None if pose is None else _build_matrix(pose)


def _to_pose(transform: Any) -> _Pose | None:
    t, q = transform.translation, transform.rotation
    pose = t.x, t.y, t.z, q.x, q.y, q.z, q.w
    return pose if all(map(math.isfinite, pose)) and any(pose[3:]) else None


def _interpolate_pose(before: _Sample, after: _Sample, time: float) -> _Pose:
    """Interpolate the translation linearly and the rotation spherically, at `time`."""
    if before.parent != after.parent or before.pose == after.pose:
        return before.pose
    fraction = (time - before.time) / (after.time - before.time)
    weights, poses = np.array([1 - fraction, fraction]), np.array([before.pose, after.pose])
    quaternions = poses[:, 3:] / np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    cosine = quaternions[0] @ quaternions[1]
    quaternions[1] *= np.copysign(1, cosine)  # q and -q are one rotation: take the shorter arc
    angle = max(np.arccos(min(abs(cosine), 1)), 1e-9)
    return *(weights @ poses[:, :3]), *(np.sin(weights * angle) @ quaternions)


@lru_cache(maxsize=64)
def _build_matrix(pose: _Pose) -> Float64Array:
    """Return the 4×4 matrix of `pose`. It is shared between calls, and must not be modified."""
    x, y, z, w = np.divide(pose[3:], np.linalg.norm(pose[3:]))
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * w * skew + 2 * skew @ skew
    matrix[:3, 3] = pose[:3]
    return matrix
