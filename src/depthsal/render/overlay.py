"""Instance masks drawn over the image, for visual inspection of a prediction."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depthsal.ops.filters import blur_binomial
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import to_pil_image
from depthsal.ops.resize import fit_size, resize_nearest
from depthsal.render.cutout import render_opaque_image
from depthsal.scene import Scene

_PALETTE = [
    *((0, 255, 140), (255, 110, 200), (255, 210, 0), (70, 170, 255), (255, 120, 40)),
    *((180, 130, 255), (0, 235, 255), (255, 70, 70), (190, 255, 60)),
]
"""The colours of the labels from 1, repeated cyclically."""
_WORKING_LONG_EDGE = 1280


def draw_overlay(scene: Scene, labels: np.ndarray, show_labels: bool) -> Image.Image:
    """Tint and outline each region of `labels` (H, W) on `scene`; `show_labels` numbers them."""
    small_labels = resize_nearest(labels, fit_size(labels.shape, _WORKING_LONG_EDGE))
    image, scale = render_opaque_image(scene), np.divide(labels.shape, small_labels.shape)
    image.paste("black", mask=to_pil_image((small_labels == 0) * np.float32(0.5), labels.shape))
    captions = []
    for label in np.flatnonzero(np.bincount(small_labels.ravel())[1:]) + 1:
        ys, xs = roi = find_bounding_roi(small_labels == label, 2)
        mask = (small_labels[roi] == label).astype(np.float32)
        blurred = blur_binomial(mask)
        opacity = np.maximum(np.minimum(6 * blurred * (1 - blurred), 1), 0.18 * mask)
        corners = np.multiply([(ys.start, xs.start), (ys.stop, xs.stop)], scale).round()
        (top, left), (bottom, right) = corners.astype(int).tolist()
        colour = _PALETTE[(label - 1) % len(_PALETTE)]
        image.paste(colour, (left, top), to_pil_image(opacity, (bottom - top, right - left)))
        y, x = (_find_central_pixel(mask) + np.array([ys.start, xs.start]) + 0.5) * scale
        captions.append(((x, y), str(label), colour))
    if show_labels:
        font_size = max(14, max(labels.shape) // 30)
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
        for position, text, colour in captions:
            box = draw.textbbox(position, text, font, "mm", stroke_width=font_size // 6)
            draw.rounded_rectangle(box, font_size // 5, colour)
            draw.text(position, text, "black", font, "mm")
    return image


def _find_central_pixel(mask: np.ndarray) -> np.ndarray:
    """Return the (row, column) of the pixel of `mask` that is nearest to its centroid."""
    pixels = np.argwhere(mask)
    return pixels[np.square(pixels - pixels.mean(0)).sum(1).argmin()]
