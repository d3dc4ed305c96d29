"""Qualitative results: the best and worst images, and those on which methods disagree most."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.evaluation.maps import read_map
from depthsal.evaluation.results import BenchmarkDataset, MethodScores
from depthsal.io.masks import read_mask
from depthsal.io.scene_reader import read_scene
from depthsal.scene import Depth

ROW_COUNT = 4  # images per gallery
THUMBNAIL_SIZE = (200, 200)


@dataclass(frozen=True)
class Thumbnail:
    jpeg: bytes
    caption: str = ""


@dataclass(frozen=True)
class Gallery:
    """Rows of thumbnails, each with an image's RGB, depth, mask and every method's map."""

    title: str
    headings: list[str]
    rows: dict[str, list[Thumbnail]]  # keyed by image name


def select_images(runs: dict[str, MethodScores]) -> dict[str, list[int]]:
    """Return the sample indices of each gallery by title, the most extreme first."""
    method = next(iter(runs))
    scores = np.array([run.get_per_image("s_measure") for run in runs.values()])
    keys = {f"Best for {method}": -scores[0], f"Worst for {method}": scores[0]}
    if len(runs) > 1:
        keys["Largest disagreement"] = -np.ptp(scores, axis=0)
    return {title: np.argsort(key, stable=True)[:ROW_COUNT].tolist() for title, key in keys.items()}


def build_galleries(dataset: BenchmarkDataset, runs: dict[str, MethodScores]) -> list[Gallery]:
    """Return the galleries of `dataset` from `runs`, with the maps of each method's first seed."""
    headings = ["RGB", *["Depth"] * dataset.has_depth, "Mask", *runs]

    def build_row(index: int) -> list[Thumbnail]:
        sample = dataset.samples[index]
        scene = read_scene(sample.image, sample.depth, near=dataset.polarity)
        inputs = [scene.rgb, read_mask(sample.mask, sample.image) * np.uint8(255)]
        if dataset.has_depth:
            inputs.insert(1, _visualize_depth(scene.depth, scene.rgb.shape[:2]))
        return [Thumbnail(_encode_thumbnail(pixels)) for pixels in inputs] + [
            Thumbnail(
                _encode_thumbnail(read_map(run.maps[index], sample.image)),
                f"S {run.scored[index].scores.scalars['s_measure']:.3f}",
            )
            for run in (method.seeds[0] for method in runs.values())
        ]

    return [
        Gallery(
            title, headings, {dataset.samples[index].name: build_row(index) for index in indices}
        )
        for title, indices in select_images(runs).items()
    ]


def _visualize_depth(depth: Depth | None, shape: tuple[int, ...]) -> UInt8Array:
    """Normalize `depth` between its 1st and 99th percentiles to uint8, with holes in black."""
    if depth is None or np.isnan(depth.values).all():
        return np.zeros(shape, np.uint8)
    low, high = np.nanpercentile(depth.values, [1, 99])
    scaled = np.clip((depth.values - low) / ((high - low) or 1), 0, 1)
    return (np.nan_to_num(scaled) * 255).astype(np.uint8)


def _encode_thumbnail(pixels: UInt8Array) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(THUMBNAIL_SIZE)
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
