"""Visualize the intermediate outputs of ICNet and CPFP on the demo scene.

    python examples/inner_workings.py OUTPUT_DIRECTORY [--icnet MODEL] [--cpfp MODEL]

Writes `icnet-sides.jpg`, ICNet's six supervised outputs, and `cpfp-enhanced-depth.jpg`, CPFP's
enhanced depth at each level. MODEL is a bundled model's name or an exported ONNX file.
"""

import argparse
from importlib.resources import files
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import depthsal

IMAGE_PATH = files("depthsal") / "sample" / "motorcycle.jpg"
DEPTH_PATH = files("depthsal") / "sample" / "motorcycle_depth.png"
PANEL_SIZE = (320, 216)


def render_panel(title: str, values: np.ndarray) -> Image.Image:
    """Render `values` in [0, 1] under `title`. Low-resolution maps keep their visible pixels."""
    image = Image.fromarray(np.rint(255 * values.clip(0, 1)).astype(np.uint8)).convert("RGB")
    is_upsampled = image.width < PANEL_SIZE[0]
    image = image.resize(
        PANEL_SIZE, Image.Resampling.NEAREST if is_upsampled else Image.Resampling.LANCZOS
    )
    panel = ImageOps.expand(image, (4, 28, 4, 8), "white")
    ImageDraw.Draw(panel).text((4, 5), title, "black", ImageFont.load_default(17))
    return panel


def save_figure(maps: dict[str, np.ndarray], path: Path) -> None:
    """Save eight `maps` as two rows of panels, with their keys as titles."""
    panels = [render_panel(title, values) for title, values in maps.items()]
    rows = [np.hstack(row) for row in batched(panels, 4, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack(rows)).save(path, quality=88)


def normalize_range(values: np.ndarray) -> np.ndarray:
    """Scale `values` linearly to [0, 1]. NaN becomes 0."""
    lower, upper = np.nanmin(values), np.nanmax(values)
    return np.nan_to_num((values - lower) / (upper - lower))


def collect_maps(model: str, prefix: str, title: str, saliency_title: str) -> dict[str, np.ndarray]:
    """Return the inputs, `model`'s outputs whose names start with `prefix`, and the saliency."""
    result = depthsal.predict(IMAGE_PATH, DEPTH_PATH, model=model, depth_scale=1000)
    maps = {"RGB": result.scene.rgb / 255, "Depth": normalize_range(-result.scene.depth.values)}
    for name, values in result.maps.items():
        if name.startswith(prefix):
            height, width = values.shape
            maps[f"{title}{name.removeprefix(prefix)}, {width} x {height}"] = values
    return maps | {saliency_title: result.saliency}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--icnet", default="icnet-lite")
    parser.add_argument("--cpfp", default="cpfp-lite")
    options = parser.parse_args()
    maps = collect_maps(options.icnet, "side_", "SS", "SS6, the saliency map")
    save_figure(maps, options.output_directory / "icnet-sides.jpg")
    maps = collect_maps(options.cpfp, "enhanced_depth_", "Enhanced depth ", "Saliency map")
    save_figure(maps, options.output_directory / "cpfp-enhanced-depth.jpg")


if __name__ == "__main__":
    main()
