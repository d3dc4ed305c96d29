"""A parser for the subset of JPEG XMP metadata that phones use to describe depth."""

import math
import struct
from collections import ChainMap
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from depthsal.errors import DepthsalError

_STANDARD_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_CHUNK_HEADER = struct.Struct(">32sII")
"""Precedes each chunk of an extended packet: the GUID, the total length and the chunk's offset."""


def extract_packets(segments: Iterable[bytes]) -> list[bytes]:
    """Return the XMP packets in a JPEG's APP `segments`, with extended packets reassembled."""
    packets = []
    chunks: dict[tuple[bytes, int], dict[int, bytes]] = {}
    payload_start = len(_EXTENDED_PREFIX) + _CHUNK_HEADER.size
    for segment in segments:
        if segment.startswith(_STANDARD_PREFIX):
            packets.append(segment[len(_STANDARD_PREFIX) :])
        elif segment.startswith(_EXTENDED_PREFIX) and len(segment) >= payload_start:
            guid, length, offset = _CHUNK_HEADER.unpack_from(segment, len(_EXTENDED_PREFIX))
            chunks.setdefault((guid, length), {})[offset] = segment[payload_start:]
    # An incomplete packet is made unparsable, so that it is an error only if it describes depth.
    for (_, length), by_offset in chunks.items():
        joined = b"".join(by_offset[offset] for offset in sorted(by_offset))
        packets.append(joined if len(joined) == length else joined + b"<incomplete")
    return packets


class Xmp:
    """The simple-valued properties of XMP `packets`, stored as attributes or as elements."""

    def __init__(self, packets: Iterable[bytes]) -> None:
        self._roots = [_parse_packet(packet) for packet in packets]

    def get_records(self, namespace: str) -> list[dict[str, str]]:
        """Return each node's properties whose URI contains `namespace`, in document order."""
        nodes = (node for root in self._roots for node in root.iter())
        return [record for node in nodes if (record := dict(_iterate_properties(node, namespace)))]

    def merge_records(self, namespace: str) -> dict[str, str]:
        """Return all properties in `namespace`. The first occurrence of a name takes precedence."""
        return dict(ChainMap(*self.get_records(namespace)))


def parse_number(properties: dict[str, str], name: str, default: float | None = None) -> float:
    """Return `properties[name]` as a finite, non-negative number, or `default` if it is absent."""
    if name not in properties and default is not None:
        return default
    try:
        value = float(properties[name])
    except KeyError, ValueError:
        value = math.nan
    if not 0 <= value < 1e12:
        raise DepthsalError(f"its XMP metadata has no usable {name}")
    return value


def _parse_packet(packet: bytes) -> ElementTree.Element:
    # Decoded here, so that no declared encoding can hide a DTD. XMP forbids those.
    text = packet.rstrip(b"\0").decode(errors="replace").replace("\0", "\ufffd")
    if "<!DOCTYPE" in text:
        raise DepthsalError("its XMP metadata has a document type, which XMP does not allow")
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise DepthsalError(f"its XMP metadata is damaged ({error})") from error


def _iterate_properties(node: ElementTree.Element, namespace: str) -> Iterator[tuple[str, str]]:
    leaves = [(child.tag, child.text or "") for child in node if not len(child)]
    for tag, value in (*node.attrib.items(), *leaves):
        uri, _, name = tag.rpartition("}")
        if namespace in uri:
            yield name, value.strip()
