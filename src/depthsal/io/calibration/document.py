"""Reading a calibration file as fields, with one reader for each syntax."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.calibration.fields import Field
from depthsal.io.calibration.numbers import normalize_minus_signs
from depthsal.io.calibration.text_formats import (
    read_colmap,
    read_csv,
    read_labelled_text,
    split_entries,
)
from depthsal.io.depth.formats.arrays import NPY_MAGIC, read_npy
from depthsal.io.sources import open_source, peek_header, read_text

type _Tree = str | bool | list[_Tree] | tuple[tuple[str, _Tree], ...] | None
"""A scalar, a sequence, or a mapping as (key, value) pairs whose keys may repeat."""

_YAML_LINE = re.compile(r"$|[\s#%]|-[- ]|-$|[\w. ]+:($|\s+([{\[\"'].*|[^:]*(#.*)?)$)")
_YAML_ENTRY = re.compile(r"^([\w. -]+:(\s|$)|- \[)", re.MULTILINE)
_COMMENT = re.compile(r"""(?:^"?#|#(?![A-Z/0]{3,})|(?<!:)//|^%).*""", re.MULTILINE)
_MAX_CHARACTERS = 20_000_000


class Document(NamedTuple):
    """The content of a calibration file."""

    fields: list[Field]
    comments: str = ""


@contextmanager
def open_calibration_file(source: Path | bytes, description: str) -> Iterator[Document]:
    """Yield the text or `.npy` file `source`. Errors start with its path or its `description`."""
    with open_source(source, description) as stream:
        assert not isinstance(stream, Image.Image | np.ndarray)
        try:
            if peek_header(stream).startswith(NPY_MAGIC):
                yield Document([Field("", " ".join(map(str, read_npy(stream).ravel().tolist())))])
            else:
                yield _read_document(read_text(stream))
        except UsageError as error:  # the file's content is the cause, so the error must name it
            raise DepthsalError(error) from error


def _read_document(text: str) -> Document:
    if len(text) > _MAX_CHARACTERS:
        raise DepthsalError("it is too long for a calibration file")
    text = re.sub(r"```\w*", "", normalize_minus_signs(unicodedata.normalize("NFKC", text)))
    lines = text.strip().splitlines()
    text = "\n".join(lines)
    if re.match(r"[\[\s]*\{", text):
        return Document([*_flatten_tree(_load_json(text))])
    if text.startswith("<"):
        return Document([*_flatten_tree(_load_xml(text))])
    comments = "\n".join(_COMMENT.findall(text))
    if _YAML_ENTRY.search(text) and all(map(_YAML_LINE.match, lines)):
        return Document([*_flatten_tree(_load_yaml(text))], comments)
    text = split_entries(_COMMENT.sub("", text))
    return Document(read_colmap(text) or read_csv(text) or read_labelled_text(text), comments)


def _load_json(text: str) -> _Tree:
    try:
        return json.loads(
            text, object_pairs_hook=tuple, parse_float=str, parse_int=str, parse_constant=str
        )
    except json.JSONDecodeError as error:
        raise DepthsalError(f"its JSON is damaged or truncated ({error})") from error


def _load_xml(text: str) -> _Tree:
    def to_tree(node: ElementTree.Element) -> _Tree:
        pairs = (*node.attrib.items(), *((child.tag, to_tree(child)) for child in node))
        if len(node) or not (node.text or "").strip():
            return pairs
        return (*pairs, ("data", node.text))

    if "<!DOCTYPE" in text:
        raise DepthsalError("its XML has a document type declaration, which is not supported")
    try:
        return to_tree(ElementTree.fromstring(text))
    except ElementTree.ParseError as error:
        raise DepthsalError(f"its XML is damaged or truncated ({error})") from error


def _load_yaml(text: str) -> _Tree:
    """Load `text` without constructing objects, so that tags like `!!opencv-matrix` are inert."""
    import yaml

    text = re.sub(r"^%YAML:.*", "", text).expandtabs()  # OpenCV's `%YAML:1.0` is not valid YAML
    visited: set[int] = set()

    def to_tree(node: Any) -> _Tree:
        start, end = node.start_mark, node.end_mark
        if isinstance(node, yaml.ScalarNode):  # YAML would fold the rows of a bare matrix
            is_folded = not node.style and start.line != end.line
            return text[start.index : end.index] if is_folded else node.value
        if id(node) in visited:  # its expansion could be unbounded
            return "*alias"
        visited.add(id(node))
        if isinstance(node, yaml.MappingNode):
            return tuple((str(key.value), to_tree(value)) for key, value in node.value)
        items = [to_tree(item) for item in node.value]
        if not node.flow_style and len(items) == 1 and isinstance(items[0], str):
            return f"- {items[0]}"  # the dash may be a detached minus sign
        return items

    try:
        return [to_tree(document) for document in list(yaml.compose_all(text, yaml.BaseLoader))]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise DepthsalError(f"its YAML is damaged or truncated ({cause})") from error


def _flatten_tree(tree: _Tree, path: tuple[str, ...] = ("",)) -> Iterator[Field]:
    """Yield a field for each scalar, vector and matrix in `tree`, whose labels are `path`."""
    if isinstance(tree, tuple):
        entries = dict(tree)
        for key, value in tree:
            if key == "data":  # OpenCV and ROS store a matrix's values here, beside its shape
                for field in _flatten_tree(value, path):
                    yield _split_rows(field) if "cols" in entries else field
            elif not ("data" in entries and key in ("rows", "cols", "dt", "type_id")):
                yield from _flatten_tree(value, (*path, key))
    elif isinstance(tree, list) and _has_mapping(tree):
        for item in tree:
            yield from _flatten_tree(item, path)
    elif text := _format_value(tree).strip():
        yield Field(path[-1], text, path[1:-1])


def _has_mapping(tree: _Tree) -> bool:
    return any(map(_has_mapping, tree)) if isinstance(tree, list) else isinstance(tree, tuple)


def _split_rows(field: Field) -> Field:
    """Return `field` with three rows if it has nine values, because OpenCV's data is row-major."""
    if len(values := field.text.split()) != 9:
        return field
    return Field(
        field.label, "\n".join(map(" ".join, batched(values, 3, strict=True))), field.parents
    )


def _format_value(tree: _Tree) -> str:
    if not isinstance(tree, list):
        return "" if tree is None else str(tree)
    items = ["null" if item is None else _format_value(item) for item in tree]
    return ("\n" if any(" " in item for item in items) else " ").join(items)
