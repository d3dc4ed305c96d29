"""Contact sheets: captioned thumbnails of inputs beside their results, as HTML or as an image."""

import base64
import html
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_PANEL_SIZE = 192, 160
_TILE_SIZE = 2 * _PANEL_SIZE[0], _PANEL_SIZE[1]
_COLUMN_COUNT = 4
_GAP_PIXELS = 12
_FONT_PIXELS = 14
_LINE_PIXELS = 18
_CHECKER_PIXELS = 8
_WARNING_COLOUR = "#b3261e"
_PAGE_HEADER = """<!doctype html>
<!-- {comment} -->
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Contact sheet</title>
<style>
body {{ font: 14px/1.3 system-ui, sans-serif; margin: 12px; background: white; color: black }}
h1 {{ font-size: inherit }}
main {{ display: grid; grid-template-columns: repeat(auto-fill, {width}px); gap: 12px }}
figure {{ margin: 0; overflow-wrap: anywhere }}
figcaption > * {{ display: block }}
strong {{ color: {warning_colour} }}
</style>
<h1>{title}</h1>
<main>
"""


class Tile(NamedTuple):
    """One entry of a contact sheet. `image` is from `render_thumbnails`."""

    name: str
    status: str
    needs_review: bool
    image: Image.Image


def render_thumbnails(images: Iterable[Image.Image | None]) -> Image.Image:
    """Return two `images` side by side, each over a checkerboard. None leaves its panel blank."""
    tile, (width, height) = Image.new("RGB", _TILE_SIZE, "#eee"), _PANEL_SIZE
    for index, image in enumerate(images):
        if image is None:
            continue
        scale = min(width / image.width, height / image.height)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        thumbnail = image.resize(size, reducing_gap=2).convert("RGBA")
        is_dark = (np.indices(size[::-1]) // _CHECKER_PIXELS).sum(0) % 2
        panel = Image.fromarray((255 - 50 * is_dark).astype(np.uint8)).convert("RGB")
        panel.paste(thumbnail, mask=thumbnail)
        tile.paste(panel, (index * width + (width - size[0]) // 2, (height - size[1]) // 2))
    return tile


def iter_sheet_html(title: str, tiles: Iterable[Tile], comment: str) -> Iterator[str]:
    """Yield the parts of a self-contained page, which starts with the HTML comment `comment`."""
    width, height = _TILE_SIZE
    yield _PAGE_HEADER.format(
        comment=comment, title=html.escape(title), width=width, warning_colour=_WARNING_COLOUR
    )
    for tile in tiles:
        tile.image.save(stream := io.BytesIO(), "JPEG", quality=80)
        source = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
        tag = "strong" if tile.needs_review else "span"
        yield (
            f'<figure><img src="{source}" width="{width}" height="{height}" alt="" loading="lazy">'
            f"<figcaption><bdi>{html.escape(tile.name)}</bdi>"
            f"<{tag}>{html.escape(tile.status)}</{tag}></figcaption></figure>\n"
        )
    yield "</main></html>\n"


def draw_sheet(title: str, tiles: Iterable[Tile], tile_count: int) -> Image.Image:
    """Return `tile_count` `tiles` in rows under `title`."""
    width, height = _TILE_SIZE
    step_x, step_y = width + _GAP_PIXELS, height + 2 * _LINE_PIXELS + _GAP_PIXELS
    column_count, first_top = min(tile_count, _COLUMN_COUNT), _LINE_PIXELS + 2 * _GAP_PIXELS
    size = _GAP_PIXELS + column_count * step_x, first_top + -(-tile_count // column_count) * step_y
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_PIXELS)
    draw.text((_GAP_PIXELS, _GAP_PIXELS), title, "black", font)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        left, top = _GAP_PIXELS + column * step_x, first_top + row * step_y
        sheet.paste(tile.image, (left, top))
        # The bundled font has only ASCII. An escape identifies a file; a missing glyph does not.
        name = tile.name.encode("unicode_escape").decode()
        while font.getlength(name) > width:
            name = f"...{name[4:]}"
        draw.text((left, top + height), name, "black", font)
        colour = _WARNING_COLOUR if tile.needs_review else "black"
        draw.text((left, top + height + _LINE_PIXELS), tile.status, colour, font)
    return sheet
