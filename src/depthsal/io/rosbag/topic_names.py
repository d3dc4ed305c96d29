"""What the last two components of an image topic's name indicate about its content.

Earlier components are the user's namespace, such as `/right_arm` or `/ir_lab`, and are ignored.
"""

import re

TRANSPORT_SUFFIX = re.compile(r"/(compressed|compressedDepth|zstd|theora|ffmpeg|foxglove)$")
_REALSENSE_STREAM = re.compile(r"(/device_\d+/sensor_\d+/\w+)/image/data")


def _compile_words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({alternatives})(?![a-z])")


ALIGNED = _compile_words("aligned|registered|to_(colou?r|rgb)")
RECTIFIED = _compile_words("rect|rectified")
COLOUR = re.compile(r"(?<!to_)(colou?r(?!i[sz]ed)|rgb(?!d))")
NOT_COLOUR = _compile_words("ir|infra(red)?|thermal|to_depth")
SECONDARY_CAMERA = _compile_words("ir|infra(red)?|thermal|right|to_depth")
_DEPTH = re.compile(r"(?<!to_)depth")
_DEPTH_SYNONYM = _compile_words("stereo|tof|range|distance|aligned|registered")
_NOT_DEPTH = _compile_words(
    "n?ir|infra(red)?|thermal|temperature|conf(idence)?|disp(arity)?|amplitude|intensity"
    "|uncertainty|variance|mask|labels?|segmentation"
)
_DERIVED = _compile_words(
    "debug|dbg|colou?ri[sz]ed|colou?r_?map(ped)?|heat_?map|overlay|annotated|detections?|masks?"
    "|labels?|seg(mentation|mented)?|vi[sz]|visuali[sz]ation|disparity|normals"
    "|(?<!to_)depth(?!_cam|_sensor)"
)
_DEPTH_STREAM = re.compile(r"(aligned_)?depth(_registered|_to_\w+|_\d+)?")
_STANDARD_BASENAME = re.compile(
    r"((image|img|raw|rect|rectified|colou?r|rgb|mono|depth|registered|data)_?)+"
)


def split_name(topic: str) -> tuple[str, str]:
    """Return the namespace that has the `camera_info` of `topic`, and the lowercase base name.

    >>> split_name("/cam/color/image_raw/compressed")
    ('/cam/color', 'image_raw')
    """
    name = TRANSPORT_SUFFIX.sub("", topic)
    if match := _REALSENSE_STREAM.fullmatch(name):
        return match[1], "data"
    namespace, _, basename = name.rpartition("/")
    return namespace, basename.lower()


def get_last_components(topic: str) -> tuple[str, str]:
    """Return the last two components of `topic` in lowercase, without a transport suffix."""
    namespace, basename = split_name(topic)
    return namespace.rpartition("/")[2].lower(), basename


def count_matches(pattern: re.Pattern[str], topic: str) -> int:
    """Return how many of the last two components of `topic` contain `pattern`."""
    return sum(bool(pattern.search(component)) for component in get_last_components(topic))


def has_standard_basename(topic: str) -> bool:
    """Return whether `topic` is named as drivers and image_proc do, such as `image_rect_color`."""
    return bool(_STANDARD_BASENAME.fullmatch(split_name(topic)[1]))


def is_depth_name(topic: str, encoding: str) -> bool:
    """Return whether `topic` names depth. A synonym also requires an `encoding` of REP 118."""
    is_depth_encoding = encoding.lower().startswith(("16uc1", "32fc1"))
    for component in reversed(get_last_components(topic)):
        if _NOT_DEPTH.search(component):
            return False
        if _DEPTH.search(component):
            return True
    return is_depth_encoding and count_matches(_DEPTH_SYNONYM, topic) > 0


def is_other_sensor_name(topic: str) -> bool:
    """Return whether `topic` names a quantity other than depth, such as infrared or confidence."""
    return count_matches(_NOT_DEPTH, topic) > 0


def is_derived_name(topic: str, has_camera_info: bool) -> bool:
    """Return whether `topic` names a rendering, such as colourised depth or a debug image."""
    parent, basename = get_last_components(topic)
    if _DERIVED.search(basename) or _DEPTH_STREAM.fullmatch(parent):
        return True
    return bool(_DERIVED.search(parent)) and not has_camera_info
