"""Measure the gain from depth, and the loss from corrupted depth or low light."""

import numpy as np
from PIL import Image

from depthsal import Predictor
from depthsal.evaluation import paired_t_test, s_measure
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.evaluation.results import BenchmarkDataset
from depthsal.io.masks import read_mask
from depthsal.io.scene_reader import read_scene
from depthsal.ops.pixels import quantise

HEADINGS = ["Dataset", "Model", "S with depth", "No depth", "Gain", "95% interval from", "to"]
HEADINGS += ["Images where depth costs over 0.1", "Inverted depth", "Random depth", "Low light"]
NOTE = (
    "Inverted depth is mirrored within its value range. Random depth is 8×8 uniform noise, "
    "upsampled bicubically. In low light, the image's intensities are multiplied by 0.03, with "
    "Gaussian noise of σ = 6, and the depth is unchanged."
)


def create_input_variants(sample, rng):
    """Return (rgb, depth) of `sample`: original, no depth, inverted, random, and low light."""
    rgb, depth = read_scene(sample.image).rgb, np.asarray(Image.open(sample.depth))
    noise = Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8))
    random_depth = noise.resize(rgb.shape[1::-1], Image.Resampling.BICUBIC)
    dark_rgb = quantise((0.03 * rgb + 6 * rng.standard_normal(rgb.shape, np.float32)) / 255)
    inverted_depth = depth.max() - depth + depth.min()
    return (rgb, depth), (rgb, None), (rgb, inverted_depth), (rgb, random_depth), (dark_rgb, depth)


def build_robustness_table(
    datasets: list[BenchmarkDataset], predictors: dict[str, Predictor]
) -> Table:
    """Score `predictors` with default options, so that they must infer the depth polarity."""
    rows = []
    for dataset in datasets:
        rng, scores = np.random.default_rng(0), {name: [] for name in predictors}
        for sample in dataset.samples:
            variants, mask = create_input_variants(sample, rng), read_mask(sample.mask)
            for model_name, predictor in predictors.items():
                maps = (quantise(predictor(*inputs).saliency) for inputs in variants)
                scores[model_name].append([s_measure(saliency, mask) for saliency in maps])
        for model_name, model_scores in scores.items():
            with_depth, without_depth, *corrupted = np.transpose(model_scores)
            gain = paired_t_test(with_depth, without_depth)
            rows.append(
                [
                    dataset.name,
                    model_name,
                    *(make_number_cell(values.mean()) for values in (with_depth, without_depth)),
                    *(make_number_cell(x, "+.3f") for x in (gain.difference, gain.low, gain.high)),
                    make_number_cell((without_depth - with_depth > 0.1).sum(), ".0f"),
                    *(make_number_cell(values.mean()) for values in corrupted),
                ]
            )
    return Table("robustness", "", NOTE, [*map(Column, HEADINGS)], rows)
