"""The command `depthsal demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from depthsal.arrays import Shape
from depthsal.batch.output_paths import validate_replaceable
from depthsal.io.demo import DEMO_CAMERA, DEMO_IMAGE, read_demo_scene
from depthsal.io.digests import make_key
from depthsal.io.writing.atomic import write_file
from depthsal.io.writing.encoders import save_image
from depthsal.ops.depth_normalization import normalize_depth
from depthsal.ops.resize import fit_size
from depthsal.options import Settings
from depthsal.outputs import OutputType, encode_output, render_output
from depthsal.predictor import Predictor, Result
from depthsal.render.preview import colourise_depth

_PANEL_LONG_EDGE_PIXELS = 320
_COLUMN_COUNT = 4
_GAP_PIXELS = 8
_TITLE_HEIGHT = 28


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")] = Path("demo"),
) -> None:
    """Write every output type, and a montage of them, for the bundled RGB-D sample."""
    paths = {output: out / f"{output}{output.get_suffix()}" for output in OutputType}
    montage_path = out / "demo.jpg"
    hint = "move it, or pass another directory to -o"
    validate_replaceable([*paths.values(), montage_path], hint)
    result = Predictor().predict_scene(replace(read_demo_scene(), intrinsics=DEMO_CAMERA))
    cache_key = make_key("demo")
    for output, path in paths.items():
        content = encode_output(result, output, Settings(), cache_key, file_name=DEMO_IMAGE.name)
        write_file(content, path)
    save_image(_render_montage(result), montage_path, cache_key)
    typer.echo(f"Wrote {montage_path}, and beside it {', '.join(p.name for p in paths.values())}")


def _render_montage(result: Result) -> Image.Image:

    scene, settings = result.scene, Settings()
    shape = fit_size(scene.rgb.shape, _PANEL_LONG_EDGE_PIXELS)
    depth = normalize_depth(scene.depth, shape) if scene.depth else None
    assert depth is not None
    panels = {
        "Photo": Image.fromarray(scene.rgb),
        "Depth": Image.fromarray(colourise_depth(depth)),
        "Enhanced depth": render_output(result, OutputType.ENHANCED_DEPTH, settings),
        "Saliency map": render_output(result, OutputType.MAP, settings),
        "Matte": render_output(result, OutputType.MATTE, settings),
        "Overlay and objects": _draw_bounding_boxes(result),
        "Cut-out": result.cutout(_draw_checkerboard(*scene.rgb.shape[:2])),
        "Blur": result.blur(),
    }
    return _draw_montage(panels, shape)


def _draw_bounding_boxes(result: Result) -> Image.Image:
    """Return the overlay of `result` with each object's bounding box and distance in metres."""
    from PIL import ImageDraw, ImageFont

    image = result.overlay()
    draw, font_size = ImageDraw.Draw(image), max(10, image.width // 28)
    for obj in result.objects:
        draw.rectangle(obj.box, outline="white", width=font_size // 9)
        if obj.distance is not None:
            origin = (obj.box[0] + font_size // 3, obj.box[1] + font_size // 6)
            draw.text(origin, f"{obj.distance:.2f} m", "white", ImageFont.load_default(font_size))
    return image


def _draw_montage(panels: dict[str, Image.Image], shape: Shape) -> Image.Image:
    """Return an RGB grid of `panels`, each resized to `shape` and titled with its key."""
    from PIL import ImageDraw, ImageFont  # slow to import

    cell_width, cell_height = shape[1] + _GAP_PIXELS, shape[0] + _TITLE_HEIGHT + _GAP_PIXELS
    size = _COLUMN_COUNT * cell_width + _GAP_PIXELS, -(-len(panels) // _COLUMN_COUNT) * cell_height
    montage = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(montage), ImageFont.load_default(17)
    for index, (title, panel) in enumerate(panels.items()):
        row, column = divmod(index, _COLUMN_COUNT)
        left, top = _GAP_PIXELS + column * cell_width, _TITLE_HEIGHT + row * cell_height
        draw.text((left, top - 7), title, "black", font, anchor="ls")
        montage.paste(panel.resize(shape[::-1], Image.Resampling.LANCZOS), (left, top))
    return montage


def _draw_checkerboard(height: int, width: int) -> np.ndarray:
    """Return light grey and white squares as uint8 (`height`, `width`)."""
    rows, columns = np.indices((height, width)) // max(1, width // 40)
    return np.where((rows + columns) % 2, 255, 220).astype(np.uint8)
