"""The configuration of the matting steps, and the one function that chooses it."""

from dataclasses import dataclass
from typing import Literal

from depthsal.arrays import Roi, Shape
from depthsal.ops.labels import find_bounding_roi
from depthsal.runtime.model import Model
from depthsal.scene import Scene
from depthsal.segmentation.matting.refiner import Refiner
from depthsal.segmentation.roi import expand_roi, get_roi_shape, scale_roi
from depthsal.segmentation.structures import Segmentation

type CropPass = Literal["none", "saliency", "prompt_decoder"]
"""The network, if any, that makes a second prediction on a crop around the objects."""

_ROI_MARGIN_FRACTION = 0.14
"""The margin for hair around the objects, as a fraction of their bounding box's mean size."""
_MIN_ROI_MARGIN_FRACTION = 0.04
"""The minimum margin around the objects, as a fraction of the image's long edge."""
_SMALL_ROI_SIZE = 640
"""The long edge, in pixels, up to which an ROI with depth gets no crop pass. It gains nothing
there, and renormalizing the crop's depth amplifies differences between encodings of one map."""
_CAMERA_FRAME_SIZES = range(320, 641)
"""The long edges, in pixels, at which a small model's salient object is matted at video rate.
Smaller images need the full refiner's upsampling, and so do the coarser masks of instances."""


@dataclass(frozen=True)
class MattingConfig:
    """The steps of `refine_alpha`, in order. The defaults are the full-quality pipeline."""

    coarse_size: int = 320
    """The long edge, in pixels, of the coarse probability map of the ROI."""
    crop_pass: CropPass = "prompt_decoder"
    """The network that predicts the coarse map again on the ROI's crop."""
    limit_crop_pass: bool = False
    """Accept the crop's prediction only near the boundary, which prevents temporal flicker."""
    sharpen_coarse_map: bool = False
    """Steepen the coarse map, whose uncertainty the lite refiner would leave as a wide blur."""
    uncertainty_radius: int | None = 12
    """The distance from the objects, in coarse pixels, beyond which the map is set to 0."""
    use_lite_refiner: bool = False
    """Run only the lite refiner, on fewer and smaller pyramid levels."""
    fill_core: bool = True
    """Make the matte opaque deep inside the coarse mask."""
    apply_colour_line: bool = True
    """Correct the matte at full resolution with the colour line model."""
    constrain_to_mask: bool = False
    """Allow the matte to differ from the segmentation's mask only near its boundary."""
    suppress_excluded: bool = True
    """Keep the matte out of deselected objects."""
    remove_added_components: bool = True
    """Remove the connected components that the segmentation does not have."""
    restore_dropped_objects: bool = True
    """Restore the objects of which the matte has lost more than half."""


def build_matting_config(
    scene: Scene, segmentation: Segmentation, model: Model, refiner: Refiner
) -> MattingConfig:
    """Choose the matting steps for a non-empty `segmentation` of `scene`."""
    shape = scene.rgb.shape[:2]
    is_tracked, is_user_mask = segmentation.is_tracked, segmentation.source == "mask"
    is_salient = segmentation.labels is None and not segmentation.is_user_selected
    is_camera_frame = is_tracked or (is_salient and max(shape) in _CAMERA_FRAME_SIZES)
    is_lite = is_camera_frame and not model.is_large and refiner.lite is not None
    is_small_roi = max(get_roi_shape(find_matting_roi(segmentation, shape))) <= _SMALL_ROI_SIZE

    crop_pass: CropPass
    if is_user_mask or segmentation.is_from_crops:
        crop_pass = "none"
    elif segmentation.labels is not None and not is_tracked:  # the objects may not be salient
        crop_pass = "prompt_decoder"
    elif is_small_roi and scene.depth is not None:
        crop_pass = "none"
    elif is_lite or is_tracked or not model.is_trained_on_default_data:
        crop_pass = "saliency"
    else:
        crop_pass = "prompt_decoder"

    return MattingConfig(
        coarse_size=224 if is_lite else MattingConfig.coarse_size,
        crop_pass=crop_pass,
        limit_crop_pass=is_tracked,
        sharpen_coarse_map=is_lite,
        uncertainty_radius=3 if is_lite else MattingConfig.uncertainty_radius,
        use_lite_refiner=is_lite,
        fill_core=not (is_lite or is_user_mask),
        apply_colour_line=not is_lite,
        constrain_to_mask=is_user_mask,
    )


def find_matting_roi(segmentation: Segmentation, image_shape: Shape) -> Roi:
    """Return the ROI, in image pixels, within which the matte of `segmentation` is estimated."""
    map_roi = find_bounding_roi(segmentation.mask)
    box = scale_roi(map_roi, segmentation.probability.shape, image_shape)
    min_margin = max(_MIN_ROI_MARGIN_FRACTION * max(image_shape), 1)
    return expand_roi(box, image_shape, _ROI_MARGIN_FRACTION, min_margin)
