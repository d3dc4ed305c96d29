"""Format option names and validation errors for the API's fields and the page's labels."""

from typing import Any

from depthsal.errors import OptionValue
from depthsal.web.form import FILE_FIELDS, PredictForm

OPTION_LABELS = {
    "photo": "Image",
    "depth": "Depth map",
    "no_depth": "Ignore depth",
    "near": "Polarity",
    "side_by_side": "Side-by-side",
    "model": "Model",
    "threshold": "Threshold",
    "all_objects": "All objects",
    "mask": "Custom mask",
    "keep": "Keep",
    "remove": "Remove",
    "background": "Background",
    "crop": "Crop to the object",
    "margin": "Margin",
    "size": "Size",
    "blur_strength": "Strength",
    "format": "Format",
}
VALUE_LABELS: dict[OptionValue, str] = {
    "auto": "Auto",
    "bright": "Larger is nearer",
    "dark": "Smaller is nearer",
    True: "Yes",
    False: "No",
}
_CHECKBOX_OPTIONS = ("no_depth", "all_objects", "background", "crop")


def format_as_field(name: str, value: OptionValue) -> str:
    """Format the option `name` with `value` as a form field, such as `crop=true`."""
    text = str(value).lower() if isinstance(value, bool) else value
    return name if value is None else f"{name}={text}"


def format_as_label(name: str, value: OptionValue) -> str:
    """Format the option `name` with `value` as the page's label, or as a field if it has none."""
    if name not in OPTION_LABELS:
        return f"the API's field {format_as_field(name, value)}"
    if value is None or name in _CHECKBOX_OPTIONS:
        return f"“{OPTION_LABELS[name]}”"
    return f"“{OPTION_LABELS[name]}: {VALUE_LABELS.get(value, value)}”"


def format_validation_error(error: dict[str, Any]) -> str:
    """Format one pydantic `error` as a message that does not echo the submitted value."""
    name = [key for key in error["loc"] if isinstance(key, str)][-1]
    if error["type"] == "extra_forbidden":
        return f"{name}: unknown field; the fields are {', '.join(PredictForm.model_fields)}"
    if name in FILE_FIELDS:
        return f"{name}: send it as a file in a multipart form, as with curl -F {name}=@FILE"
    return f"{name}: {error['msg']}"
