"""Decoding of the instance head's output, a per-pixel embedding in which objects form clusters.

The head predicts an objectness, a quality, a scale and a vector for each pixel. The mask of the
object at pixel q has the logits `MAX_LOGIT − LOGIT_FALLOFF · |vector − vector[q]| / scale[q]`.
The quality is the predicted IoU of that mask.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Shape
from depthsal.ops.resize import resize_nearest

MAX_LOGIT = 6
LOGIT_FALLOFF = 9
MIN_INSTANCE_SCORE = 0.5
"""The minimum of objectness times quality for a detection."""
_MAX_OVERLAP_FRACTION = 0.3
"""The fraction of a detection's pixels that may belong to higher-ranked detections."""
_MAX_SEED_COUNT = 100


def sigmoid(logits: Float32Array) -> Float32Array:
    return (1 + np.tanh(logits / 2)) / 2


class Instance(NamedTuple):
    """The (h, w) mask `logits` of one object, and its objectness times quality in [0, 1]."""

    logits: Float32Array
    score: float


@dataclass(frozen=True)
class Embedding:
    """The head's output. The last axis of each array is a flattened grid of `shape`."""

    shape: Shape
    objectness: Float32Array
    quality: Float32Array
    falloff: Float32Array
    vectors: Float32Array
    squared_norms: Float32Array

    @classmethod
    def from_outputs(cls, outputs: Float32Array, saliency: Float32Array) -> Embedding:
        """Decode the head's `outputs` (C, h, w). `saliency` is a lower bound on the objectness."""
        channels = outputs.reshape(len(outputs), -1)
        objectness, quality = sigmoid(channels[:2])
        shape = outputs.shape[1], outputs.shape[2]
        objectness = np.maximum(objectness, resize_nearest(saliency, shape).ravel())
        falloff, vectors = LOGIT_FALLOFF * np.exp(-channels[2]), channels[3:]
        return cls(shape, objectness, quality, falloff, vectors, np.square(vectors).sum(0))

    def get_pixel_index(self, y: float, x: float) -> int:
        """Return the flat index of the pixel at the normalized coordinates `y`, `x` in [0, 1)."""
        return int(y * self.shape[0]) * self.shape[1] + int(x * self.shape[1])

    def compute_instance(self, seed: int) -> Instance:
        """Return the instance at the flat index `seed`, after one mean-shift step."""
        logits = self._compute_logits(self.vectors[:, seed], float(self.falloff[seed]))
        members = np.flatnonzero(logits > 0)
        weights = logits[members] * self.quality[members]
        weights /= weights.sum()
        mean_vector = self.vectors[:, members] @ weights
        logits = self._compute_logits(mean_vector, float(self.falloff[members] @ weights))
        score = (self.objectness[members] * self.quality[members]) @ weights
        return Instance(logits.reshape(self.shape), float(score))

    def find_instances(self) -> list[Instance]:
        """Return all instances, best seed first, by greedy non-maximum suppression."""
        seed_scores = self.objectness * self.quality
        assigned = np.zeros(len(seed_scores), bool)
        detections = []
        for _ in range(_MAX_SEED_COUNT):
            if seed_scores[seed := int(seed_scores.argmax())] < MIN_INSTANCE_SCORE:
                break
            instance = self.compute_instance(seed)
            mask = instance.logits.ravel() > 0
            seed_scores[mask] = seed_scores[seed] = 0
            overlap, area = np.count_nonzero(mask & assigned), np.count_nonzero(mask)
            if instance.score >= MIN_INSTANCE_SCORE and overlap < _MAX_OVERLAP_FRACTION * area:
                detections.append(instance)
                assigned |= mask
        return detections

    def _compute_logits(self, vector: Float32Array, falloff: float) -> Float32Array:
        squared_distances = self.squared_norms - 2 * vector @ self.vectors + vector @ vector
        return MAX_LOGIT - falloff * np.sqrt(np.abs(squared_distances))
