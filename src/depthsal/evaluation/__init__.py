"""Salient object detection metrics, numerically equal to Deng-Ping Fan's MATLAB toolbox.

A `prediction` (H, W) is uint8, or float in [0, 1] and then quantized to 8 bits. It is min-max
normalized first. A `mask` is bool, of the same shape.
"""

from depthsal.evaluation.comparison import PairedTest, ave_ranking, paired_t_test, per_picture
from depthsal.evaluation.metrics import (
    boundary_f_measure,
    curves,
    e_measure,
    f_measure,
    mae,
    s_measure,
    weighted_f_measure,
)
from depthsal.evaluation.objects import ObjectScores, score_objects
from depthsal.evaluation.scores import METRICS, Accumulator, Scores, score
from depthsal.evaluation.threshold_curves import Curves

__all__ = [
    "METRICS",
    "Accumulator",
    "Curves",
    "ObjectScores",
    "PairedTest",
    "Scores",
    "ave_ranking",
    "boundary_f_measure",
    "curves",
    "e_measure",
    "f_measure",
    "mae",
    "paired_t_test",
    "per_picture",
    "s_measure",
    "score",
    "score_objects",
    "weighted_f_measure",
]
