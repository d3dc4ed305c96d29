"""Parsing a file stem into its modality, its timestamp and the sample key of its paired files."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Literal

type Modality = Literal["photo", "depth", "mask", "map", "other"]
type SampleKey = tuple[str, ...]

MODALITY_WORDS: dict[Modality, tuple[str, ...]] = {
    "photo": ("rgb", "image", "images", "img", "imgs", "color", "colour", "photo", "photos"),
    "depth": ("depth", "depths", "depthmap", "depthmaps", "disp", "disparity", "disparities"),
    "mask": ("gt", "mask", "masks", "groundtruth"),
    "map": ("sal", "saliency", "pred", "prediction"),
    "other": ("normal", "normals", "confidence", "conf", "label", "labels", "seg", "segmentation"),
}
"""The words that indicate each modality in the name of a file or a directory."""

_STOP_WORDS = {word for words in MODALITY_WORDS.values() for word in words} | {"frame", "map"}
_MODALITY_SUFFIXES = {
    modality: re.compile(rf"(?<=.)[-_. ]({'|'.join(words)})$", re.IGNORECASE)
    for modality, words in MODALITY_WORDS.items()
}
_TOKEN = re.compile(r"\d+|[^-_. \d]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_SUBSECOND = r"(?:\.(\d+)|[-_,]?(\d{3}|\d{6}|\d{9}))(?!\d)"
"""Matches fractional seconds. Without a point, a number of another length is a frame counter."""
_UNIX_TIME = re.compile(r"(?<!\d)(1\d{9})" + _SUBSECOND)
_DATE_TIME = re.compile(r"(?<!\d)((?:19|20)\d\d)" + r"[-_.:T ]?(\d\d)" * 5 + _SUBSECOND, re.I)
_SECONDS = re.compile(r"(?<![\d.])(\d+)\.(\d{6,})(?![\d.])")


def fold_name(name: str) -> str:
    """Normalize `name`, so that two names are equal if any file system treats them as one.

    macOS and Windows ignore letter case, and macOS stores accents as combining characters.
    """
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=4096)
def split_stem(stem: str) -> tuple[str, ...]:
    """Split `stem` into lower-case tokens, each a word or a number.

    >>> split_stem("sceneDepth07_v2")
    ('scene', 'depth', '07', 'v', '2')
    """
    return tuple(_TOKEN.findall(fold_name(_CAMEL_CASE_BOUNDARY.sub(" ", stem))))


def parse_sample_key(stem: str) -> SampleKey:
    """Return the tokens of `stem` without those that indicate a modality.

    >>> parse_sample_key("Depth_07"), parse_sample_key("07-rgb"), parse_sample_key("frame07")
    (('07',), ('07',), ('07',))
    """
    return tuple(token for token in split_stem(stem) if token not in _STOP_WORDS)


def list_key_prefixes(key: SampleKey) -> list[SampleKey]:
    """Return `key` without each suffix that a tool could have appended, longest prefix first.

    Such a suffix starts with a word, because a number denotes another image of a series.

    >>> list_key_prefixes(("cat", "2", "dpt", "512"))
    [('cat', '2'), ()]
    """
    return [key[:length] for length in reversed(range(len(key))) if not key[length].isdigit()]


def count_modality_words(stem: str, modality: Modality) -> int:
    """Count the tokens of `stem` that indicate `modality`."""
    return sum(token in MODALITY_WORDS[modality] for token in split_stem(stem))


def strip_modality_suffix(stem: str, modality: Modality) -> str:
    """Remove a final word that indicates `modality` from `stem`: `a_depth` becomes `a`."""
    return _MODALITY_SUFFIXES[modality].sub("", stem)


def parse_timestamp(stem: str) -> float | None:
    """Return the timestamp in the `stem` of a recorded frame, in seconds.

    >>> [*map(parse_timestamp, ["1305031102.25", "rgb_1305031102250", "IMG_0001"])]
    [1305031102.25, 1305031102.25, None]
    >>> parse_timestamp("frame_20110510T123822.25_rgb"), parse_timestamp("rec_1305031102_25")
    (1305031102.25, None)
    """
    nanoseconds = parse_timestamp_ns(stem)
    return None if nanoseconds is None else nanoseconds / 10**9


def parse_timestamp_ns(stem: str) -> int | None:
    """Return the timestamp in `stem` exactly, in nanoseconds. A date and time is read as UTC.

    >>> parse_timestamp_ns("1305031102.175304"), parse_timestamp_ns("1403636579763555584")
    (1305031102175304000, 1403636579763555584)
    """
    if match := _DATE_TIME.search(stem):
        *fields, fraction = filter(None, match.groups())
        with suppress(ValueError):
            date_time = datetime.strptime("".join(fields), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            return int(Decimal(f"{date_time.timestamp():.0f}.{fraction}").scaleb(9))
    match = _UNIX_TIME.search(stem) or _SECONDS.search(stem)
    return int(Decimal(".".join(filter(None, match.groups()))).scaleb(9)) if match else None
