"""Fitting an oriented 3D bounding box to a point cloud."""

from dataclasses import dataclass, field
from itertools import permutations, product

import numpy as np

from depthsal.arrays import Float32Array, Float64Array

Vector3 = tuple[float, float, float]

_ORIENTATION_SAMPLE_COUNT = 400
_POINTS_PER_OUTLIER = 3000
"""The number of points per outlier that may lie beyond each face of the box."""
_ROTATION_PENALTY = 2
"""The relative cost, per squared radian, of a rotation from the previous frame's box."""
_SIGNED_PERMUTATIONS = np.array(
    [np.diag(signs)[[*p]] for p in permutations(range(3)) for signs in product((1, -1), repeat=3)]
)
_BOX_SYMMETRIES = _SIGNED_PERMUTATIONS[np.linalg.det(_SIGNED_PERMUTATIONS) > 0]
"""The (24, 3, 3) rotations that map one right-handed frame of a box to each of the others."""


@dataclass(frozen=True)
class OrientedBox:
    """An oriented bounding box in the camera frame: x right, y down, z forward."""

    centre: Vector3
    """In metres."""
    size: Vector3
    """The lengths along `axes`, in metres. They descend, except after a track's first box."""
    axes: tuple[Vector3, Vector3, Vector3]
    """The direction of each edge, as unit vectors that form a right-handed frame."""
    quaternion: tuple[float, float, float, float] = field(init=False)
    """(x, y, z, w) with w >= 0: the rotation from the box's frame to the camera's."""

    def __post_init__(self) -> None:
        quaternion = compute_quaternion(np.transpose(self.axes))
        vars(self)["quaternion"] = tuple(round(float(value), 6) for value in quaternion)


def fit_oriented_box(points: Float32Array, previous: OrientedBox | None = None) -> OrientedBox:
    """Return a small box whose faces lie close to `points` (N, 3), for N >= 1.

    Minimum volume alone is ambiguous: around the two visible faces of a cuboid, a box along their
    diagonal is as small as the true one. The closeness criterion is from Zhang et al., "Efficient
    L-shape fitting for vehicle detection using laser scanners" (2017). Closeness alone would tilt
    the box around a sphere, so the cost combines both.

    The axes are continuous with those of `previous`, the object's box in an earlier frame. They
    rotate only as far as that improves the fit, so the box of a symmetric object does not spin.
    """
    previous_axes = np.array(previous.axes) if previous else None
    axes = _search_orientation(points, previous_axes)
    projected = np.sort(axes @ points[:: 1 + len(points) // 50_000].T)
    # At least three outliers are allowed, unless there are very few points.
    outlier_count = max(projected.shape[1] // _POINTS_PER_OUTLIER, min(3, len(points) // 100))
    lower, upper = projected[:, outlier_count], projected[:, -1 - outlier_count]
    if previous_axes is None:
        # The directions of the two longest edges, each with its largest component positive.
        longest = axes[np.argsort(lower - upper)[:2]]
        major, middle = (axis * np.sign(axis[np.abs(axis).argmax()]) for axis in longest)
        reference = np.array([major, middle, np.cross(major, middle)])
    else:
        reference = previous_axes
    symmetry = _BOX_SYMMETRIES[_compute_traces(axes[None], reference).argmax()]
    x, y, z = map(to_vector3, symmetry @ axes)
    size = np.abs(symmetry) @ (upper - lower)
    return OrientedBox(to_vector3((lower + upper) / 2 @ axes), to_vector3(size), (x, y, z))


def to_vector3(values: np.ndarray) -> Vector3:
    """Convert three `values` to floats with four decimals, which is 0.1 mm for metres."""
    x, y, z = (round(float(value), 4) for value in values)
    return x, y, z


def _search_orientation(points: Float32Array, previous_axes: Float64Array | None) -> Float64Array:
    """Return the rotation (3, 3) of lowest cost, by random search. Its rows are the box's axes."""
    rng = np.random.default_rng(0)
    sample = points[rng.integers(len(points), size=_ORIENTATION_SAMPLE_COUNT)]
    sample -= sample.mean(axis=0)

    def sort_rotations(rotations: Float64Array) -> Float64Array:
        costs = _compute_costs(sample, rotations)
        if previous_axes is not None:  # 3 − trace is about the squared angle
            traces = _compute_traces(rotations, previous_axes).max(axis=1)
            costs *= 1 + _ROTATION_PENALTY * (3 - traces)
        return rotations[np.argsort(costs, kind="stable")]

    pca_axes = np.linalg.eigh(sample.T @ sample)[1].T
    pca_axes *= np.sign(np.linalg.det(pca_axes))
    # The rounding errors of `previous_axes` would accumulate over the frames.
    start = np.eye(3) if previous_axes is None else _orthonormalize_axes(previous_axes)
    quaternions = rng.normal(size=(300 if previous_axes is None else 100, 4))
    rotations = np.concatenate([[pca_axes, start], _to_matrices(quaternions)])
    for sigma in 0.12 * 0.6 ** np.arange(8):
        best = sort_rotations(rotations)[: 3 if sigma > 0.03 else 1]
        perturbations = _to_matrices((1, 0, 0, 0) + sigma * rng.normal(size=(24, 4)))
        rotations = np.concatenate([best, *(perturbations @ rotation for rotation in best)])
    return sort_rotations(rotations)[0]


def _orthonormalize_axes(axes: Float64Array) -> Float64Array:
    left, _, right = np.linalg.svd(axes)
    return left @ right


def _compute_traces(rotations: Float64Array, reference: Float64Array) -> Float64Array:
    """Return (n, 24): 1 + 2·cos of the angle from `reference` to each box's equivalent frames."""
    return (reference @ rotations.mT).reshape(-1, 9) @ _BOX_SYMMETRIES.reshape(-1, 9).T


def _compute_costs(points: Float32Array, rotations: Float64Array) -> Float32Array:
    """For `rotations` (n, 3, 3), return the mean distance to the nearest face × the volume²."""
    rotated = (rotations.reshape(-1, 3).astype(np.float32) @ points.T).reshape(-1, 3, len(points))
    ordered, outlier_count = np.sort(rotated), len(points) // 100
    lower, upper = ordered[..., outlier_count, None], ordered[..., -1 - outlier_count, None]
    distances = np.abs(np.minimum(rotated - lower, upper - rotated)).min(axis=1).mean(axis=1)
    epsilon = 0.01 * np.abs(points).max()  # keeps a flat object's other two extents in the cost
    return (distances + epsilon) * (upper - lower + epsilon).prod(axis=(1, 2)) ** 2


def _to_matrices(quaternions: Float64Array) -> Float64Array:
    """Convert `quaternions` (n, 4), as (w, x, y, z) of any norm, to rotation matrices (n, 3, 3)."""
    unit = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    cross = np.cross(np.eye(3), unit[:, None, 1:])
    return np.eye(3) + 2 * unit[:, :1, None] * cross + 2 * cross @ cross


def compute_quaternion(rotation: Float64Array) -> Float64Array:
    """Convert `rotation` (3, 3) to (x, y, z, w) with w >= 0, as an eigenvector (Bar-Itzhack)."""
    trace, matrix = np.trace(rotation), np.zeros((4, 4))
    matrix[:3, :3] = rotation + rotation.T - trace * np.eye(3)
    matrix[3] = *(rotation - rotation.T)[(2, 0, 1), (1, 2, 0)], trace
    unit = np.linalg.eigh(matrix, "L")[1][:, -1]
    return unit * np.copysign(1, unit[3])
