"""Provenance metadata inside each output file, by which a later run recognizes the file.

The provenance tag is the text `depthsal/1 KEY CHECKSUM`. KEY is the cache key of the inputs and
settings, and CHECKSUM is a digest of the rest of the file. No manifest is needed, which could be
lost or become stale. The output of an image also has `depthsal-origin TYPE PATH IMAGE`, so that
another image's output does not overwrite it. After a prompt, `chosen KEY` follows, and its scope if
the run had several images. A run with no prompt, or a less specific one, does not overwrite it.
`depthsal predict` appends `confidence VALUE`, by which a contact sheet ranks up-to-date outputs.
"""

import hashlib
import mmap
import os
import re
import zlib
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from depthsal.io.digests import KEY_DIGITS

PROVENANCE_VERSION = 1
ORIGIN_DIGITS = 12
PNG_KEYWORD = "Software"

_TAG_PATTERN = re.compile(
    rb"depthsal/%d ([0-9a-f]{%d}) ([0-9a-f]{%d})" % (PROVENANCE_VERSION, KEY_DIGITS, KEY_DIGITS)
)
_ORIGIN_PATTERN = re.compile(  # YAML, in a bag's metadata, may wrap the line after the digests
    rb"depthsal-origin ([a-z-]+) ([0-9a-f]{%d}) ([0-9a-f]{%d})"
    rb"(?:\s+chosen\s+([0-9a-f]{%d})(?:\s+(directory|files|masks))?)?(?: confidence (\d\.\d+))?"
    % (ORIGIN_DIGITS, ORIGIN_DIGITS, KEY_DIGITS)
)


class PromptScope(IntEnum):
    """The inputs for which a prompt was specified. A larger value is more specific."""

    NONE = 0
    DIRECTORY = 1
    """All images of a directory, or all frames of a recording."""
    FILES = 2
    """Several images that were listed individually."""
    MASKS = 3
    """One of several images, through its own mask."""
    IMAGE = 4
    """The run's only image."""


class Origin(NamedTuple):
    """An output's type, and the input image that it was computed from."""

    output_type: str
    path_digest: str
    """A digest of the relative path from the output to the image file."""
    image_digest: str
    """A digest of the image file's content."""
    unprompted_key: str = ""
    """For a prompted output, the cache key that it would have without the prompt."""
    prompt_scope: PromptScope = PromptScope.NONE
    confidence: float | None = None
    """The confidence of the result."""

    def __str__(self) -> str:
        text = f"depthsal-origin {self.output_type} {self.path_digest} {self.image_digest}"
        if self.prompt_scope:
            text += f" chosen {self.unprompted_key}"
        if PromptScope.NONE < self.prompt_scope < PromptScope.IMAGE:
            text += f" {self.prompt_scope.name.lower()}"
        return text if self.confidence is None else f"{text} confidence {self.confidence:.4f}"


class Provenance(NamedTuple):
    """An output's cache `key` and `origin`. It is `intact` if its checksum still matches."""

    key: str
    intact: bool
    origin: Origin | None = None


def format_provenance_tag(key: str) -> str:
    """Return the provenance tag for the cache `key`, with zeros as the checksum's placeholder."""
    return f"depthsal/{PROVENANCE_VERSION} {key} {'0' * KEY_DIGITS}"


def fill_checksum(content: memoryview) -> memoryview:
    """Overwrite the checksum's placeholder in the encoded file `content`, and return `content`."""
    tag = _TAG_PATTERN.search(content)
    assert tag is not None
    start, end = tag.span()
    content[tag.start(2) : end] = _compute_checksum(content, tag)
    if content[:4] == b"\x89PNG":
        chunk = content[start - len(f"tEXt{PNG_KEYWORD}\0") : end]
        content[end : end + 4] = zlib.crc32(chunk).to_bytes(4)
    return content


def fill_file_checksum(path: Path) -> None:
    """Apply `fill_checksum` to the file at `path`, which is too large to encode in memory."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data, memoryview(data) as view:
        fill_checksum(view)


def read_provenance(path: Path) -> Provenance | None:
    """Return the provenance of `path`, or None if it is not a readable file written by depthsal."""
    if not path.is_file() or not path.stat().st_size or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if tag := _TAG_PATTERN.search(content):
            match = _ORIGIN_PATTERN.search(content, max(tag.start() - 200, 0), tag.end() + 200)
            origin = _parse_origin(match) if match else None
            return Provenance(tag[1].decode(), tag[2] == _compute_checksum(content, tag), origin)
    return None


def _parse_origin(match: re.Match[bytes]) -> Origin:
    """Return the origin in `match`. A prompt without a scope was for that image alone."""
    groups = map(bytes.decode, match.groups(b""))
    output_type, path_digest, image_digest, key, scope_name, number = groups
    confidence = float(number) if number else None
    scope = PromptScope[scope_name.upper() or "IMAGE"] if key else PromptScope.NONE
    return Origin(output_type, path_digest, image_digest, key, scope, confidence)


def _compute_checksum(content: memoryview | mmap.mmap, tag: re.Match[bytes]) -> bytes:
    """Hash `content` except the checksum in `tag` and the next four bytes, which are PNG's CRC."""
    with memoryview(content) as view:
        digest = hashlib.sha256(view[: tag.start(2)])
        digest.update(view[tag.end() + 4 :])
    return digest.hexdigest()[:KEY_DIGITS].encode()
