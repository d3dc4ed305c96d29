"""Background removal: the object as RGBA, or composited over a new background."""

import io

import numpy as np
from PIL import Image, ImageOps

from depthsal.arrays import UInt8Array
from depthsal.ops.labels import find_bounding_roi
from depthsal.render.foreground import estimate_foreground
from depthsal.scene import Scene


def render_cutout(scene: Scene, alpha: UInt8Array) -> Image.Image:
    """Return `scene` as RGBA with the straight `alpha` (H, W) and estimated foreground colours.

    Fully transparent pixels are black, so that they retain nothing of the background.
    """
    roi = find_bounding_roi(alpha, 8 + max(alpha.shape) // 100)
    if not alpha[roi].size:
        return Image.new("RGBA", alpha.shape[::-1])
    rgba, opacity = estimate_foreground(scene.rgb, alpha, roi), combine_alpha(scene, alpha)[roi]
    if scene.alpha is not None:
        rgba[*roi, 3] = opacity
    rgba.view(np.uint32)[*roi, 0] *= opacity > 0
    return Image.fromarray(rgba)


def combine_alpha(scene: Scene, alpha: UInt8Array) -> UInt8Array:
    """Multiply the object's `alpha` (H, W) by `scene.alpha`, if there is one."""
    if scene.alpha is None:
        return alpha
    return ((alpha.astype(np.uint16) * scene.alpha + 127) // 255).astype(np.uint8)


def composite_cutout(cutout: Image.Image, background: Scene, profile: bytes | None) -> Image.Image:
    """Composite the RGBA `cutout` over `background`, and return RGB.

    `background` is scaled and cropped to fill the image, and converted to the ICC `profile`.
    """
    image = _convert_profile(render_opaque_image(background), background.icc_profile, profile)
    if image.size == (1, 1):
        image = Image.new("RGB", cutout.size, image.getpixel((0, 0)))
    elif image.size != cutout.size:
        image = ImageOps.fit(image, cutout.size, Image.Resampling.BICUBIC)
    image.paste(cutout, mask=cutout)
    return image


def render_opaque_image(scene: Scene) -> Image.Image:
    """Composite `scene.rgb` over white, so that colours under transparent pixels stay hidden."""
    image = Image.fromarray(scene.rgb)
    if scene.alpha is not None:
        image.paste("white", mask=Image.fromarray(255 - scene.alpha))
    return image


def _convert_profile(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    if source == target:
        return image
    from PIL import ImageCms

    profiles = [io.BytesIO(p) if p else ImageCms.createProfile("sRGB") for p in (source, target)]
    try:
        return ImageCms.profileToProfile(image, profiles[0], profiles[1]) or image
    except ImageCms.PyCMSError:  # image viewers ignore a corrupt profile too
        return image
