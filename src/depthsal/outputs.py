"""The output types of the command line and the service, and their encoding as files."""

from collections.abc import Collection, Iterator
from dataclasses import asdict
from enum import StrEnum
from typing import Any

import numpy as np
from PIL import Image

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.writing import coco, encoders
from depthsal.io.writing.provenance import Origin
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import quantise
from depthsal.options import OPTIONS, OUTPUT_OPTIONS, Settings
from depthsal.predictor import Result
from depthsal.runtime.metadata import InputSpec
from depthsal.scene import Scene
from depthsal.segmentation.prompt_parsing import parse_indices
from depthsal.segmentation.regions import Region

OBJECTS_FORMAT = 1


class OutputType(StrEnum):
    """An output that can be computed from a result."""

    MAP = "map"
    MASK = "mask"
    MATTE = "matte"
    CUTOUT = "cutout"
    OVERLAY = "overlay"
    BLUR = "blur"
    OBJECTS = "objects"
    LABELS = "labels"
    POINTS = "points"
    COCO = "coco"
    ENHANCED_DEPTH = "enhanced-depth"

    @property
    def is_image(self) -> bool:
        return self not in _NON_IMAGE_SUFFIX_AND_MIME

    def get_suffix(self, format: str = "png") -> str:
        """Return the file suffix of this output, if images are written in `format`."""
        return f".{format}" if self.is_image else _NON_IMAGE_SUFFIX_AND_MIME[self][0]

    def get_media_type(self, format: str = "png") -> str:
        """Return the MIME type of this output, if images are written in `format`."""
        image_type = f"image/{encoders.IMAGE_FORMATS[format].lower()}"
        return image_type if self.is_image else _NON_IMAGE_SUFFIX_AND_MIME[self][1]


_NON_IMAGE_SUFFIX_AND_MIME = {
    OutputType.OBJECTS: (".json", "application/json"),
    OutputType.COCO: (".json", "application/json"),
    OutputType.POINTS: (".ply", "application/octet-stream"),
}


def choose_default_output(settings: Settings) -> OutputType:
    """Return the output type of a command without `--output`, which a cut-out option implies."""
    is_cutout = settings.background is not None or settings.crop or settings.size is not None
    return OutputType.CUTOUT if is_cutout else OutputType.MAP


def apply_edit_options(result: Result, settings: Settings) -> Result:
    """Apply the prompts and scribbles in `settings` to `result`, if there are any."""
    if not settings.has_edits:
        return result
    if settings.object:  # so that an error counts from 1
        parse_indices("object", settings.object, 1, len(result.objects))
    return result.apply_edits(settings.list_edits())


def list_ignored_options(
    settings: Settings,
    output_types: Collection[OutputType],
    inputs: InputSpec,
    result: Result | None = None,
) -> list[str]:
    """Return a note for each option in `settings` that affects none of `output_types`.

    `inputs` is the model's preprocessing. `result` reveals a threshold that a user's mask overrode.
    """
    affected_outputs = {
        name: {output for output in OutputType if settings.affects_output(name, output)}
        for name in OUTPUT_OPTIONS
        if settings.get_value(name) != OPTIONS[name].default
    }
    model_uses_camera = (inputs.encoding, inputs.hha_geometry) == ("hha", "file")
    if settings.reading.intrinsics is not None and not model_uses_camera:
        affected_outputs["intrinsics"] = {OutputType.OBJECTS, OutputType.POINTS}
    notes = [
        f"{format_option(name)} has no effect on this output. "
        f"It is for: {', '.join(sorted(outputs))}."
        for name, outputs in affected_outputs.items()
        if outputs.isdisjoint(output_types)
    ]
    if "margin" in affected_outputs and OutputType.CUTOUT in output_types and not settings.crop:
        notes.append(
            f"{format_option('margin')} has no effect without {format_option('crop', True)}."
        )
    if result and result.threshold != settings.threshold:
        notes.append(f"{format_option('threshold')} has no effect with {format_option('mask')}.")
    return notes


def validate_format(output_type: OutputType, format: str, has_background: bool) -> None:
    """Raise `UsageError` if the image `format` cannot store `output_type`."""
    if format == "jpg" and output_type is OutputType.MASK:
        raise UsageError("JPEG compression would add grey values to the mask; use PNG")
    if format == "jpg" and output_type is OutputType.LABELS:
        raise UsageError("JPEG compression would change the label values; use PNG")
    if format == "jpg" and output_type is OutputType.CUTOUT and not has_background:
        raise UsageError(
            f"JPEG has no transparency; use PNG, or pass {format_option('background', 'white')}"
        )


def encode_output(
    result: Result,
    output_type: OutputType,
    settings: Settings,
    key: str | None = None,
    origin: Origin | None = None,
    *,
    background: Scene | None = None,
    file_name: str = "image",
) -> memoryview:
    """Encode one output as an image, JSON or PLY, with provenance metadata given a cache `key`.

    `background` is an image that is already loaded, and replaces `settings.background`.
    `file_name` is the input's name in a COCO file.
    """
    if output_type is OutputType.COCO:
        document = coco.build_coco_document(describe_coco_image(result, file_name))
        return encoders.encode_json(document, key, origin)
    if output_type is OutputType.OBJECTS:
        return encoders.encode_json(describe_objects(result), key, origin)
    if output_type is OutputType.POINTS:
        return encoders.encode_point_clouds(result.clouds(), key, origin)
    validate_format(output_type, settings.image_format, bool(background or settings.background))
    image = render_output(result, output_type, settings, background)
    return encoders.encode_image(image, settings.image_format, key, origin)


def render_output(
    result: Result, output_type: OutputType, settings: Settings, background: Scene | None = None
) -> Image.Image:
    """Render `output_type`, which must be an image output."""
    match output_type:
        case OutputType.CUTOUT:
            source = background or settings.background
            return result.cutout(
                source, crop=settings.crop, margin=settings.margin, size=settings.size
            )
        case OutputType.BLUR:
            return result.blur(settings.blur_strength)
        case OutputType.OVERLAY:
            return result.overlay()
        case OutputType.MATTE:
            return Image.fromarray(result.matte)
        case OutputType.LABELS:
            if (object_count := len(result.objects)) > 255:
                raise DepthsalError(f"a label image stores at most 255 objects, got {object_count}")
            labels = result.labels
            if labels.dtype != np.uint8:  # a long video's ids wrap around after 255
                labels = np.where(labels, (labels - 1) % 255 + 1, 0).astype(np.uint8)
            return Image.fromarray(labels)
        case OutputType.MASK:
            return Image.fromarray(result.mask * np.uint8(255))
    values = result.saliency if output_type is OutputType.MAP else result.enhanced_depth
    return Image.fromarray(quantise(values))


def describe_objects(result: Result) -> dict[str, Any]:
    """Return the content of the `objects` output as JSON-serializable values."""
    height, width = result.scene.rgb.shape[:2]
    return {
        "format": OBJECTS_FORMAT,
        **_describe_header(result.scene),
        "width": width,
        "height": height,
        "found": result.found,
        "confidence": round(result.confidence, 4),
        "doubtful": result.doubtful,
        "depth_used": result.depth_used,
        "depth_aligned": result.scene.aligned,
        "notes": list(result.notes),
        "objects": [  # `turned_box` is the oriented bounding box
            asdict(obj) | {"turned_box": obj.turned_box and asdict(obj.turned_box)}
            for obj in result.objects
        ],
    }


def describe_coco_image(result: Result, file_name: str, **fields: Any) -> coco.CocoRecord:
    """Return the COCO entries of `result`, with `fields` added to that of the upright image."""
    height, width = shape = result.scene.rgb.shape[:2]
    annotations = [
        {"score": obj.confidence}
        | ({} if obj.id is None else {"track_id": obj.id})
        | coco.describe_mask(roi, mask, shape)
        for obj, (roi, mask) in zip(result.objects, _iter_regions(result), strict=True)
        if mask.any()
    ]
    image = {"file_name": file_name, "width": width, "height": height}
    return coco.CocoRecord(image | _describe_header(result.scene) | fields, annotations)


def render_track_labels(result: Result) -> np.ndarray:
    """Return uint16 (H, W): the track ids of a tracked `result`, which wrap around after 65535."""
    labels = np.zeros(result.scene.rgb.shape[:2], np.uint16)
    for obj, (roi, mask) in zip(result.objects, _iter_regions(result), strict=True):
        assert obj.id
        np.copyto(labels[roi], (obj.id - 1) % 65535 + 1, where=mask)
    return labels


def _iter_regions(result: Result) -> Iterator[Region]:
    """Yield each object's pixels. Those of a tracked frame are the ones that it is measured on.

    Only a still image is matted, because that takes several times as long as tracking.
    """
    if result.segmentation.is_tracked:
        yield from ((detection.roi, detection.mask) for detection in result.detections)
        return
    for label in range(1, len(result.objects) + 1):
        roi = find_bounding_roi(mask := result.labels == label)
        yield roi, mask[roi]


def _describe_header(scene: Scene) -> dict[str, Any]:
    header = {"timestamp_ns": scene.timestamp_ns, "frame_id": scene.frame_id}
    return header if any(value is not None for value in header.values()) else {}
