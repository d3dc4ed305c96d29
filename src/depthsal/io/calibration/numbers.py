"""Strict parsing of a list of numbers, in which every character has a meaning."""

import re

NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MINUS_SIGNS = str.maketrans(dict.fromkeys("−‐‑‒–—", "-"))


def normalize_minus_signs(text: str) -> str:
    """Replace the dashes that word processors write in `text` with hyphen-minus signs."""
    return text.translate(_MINUS_SIGNS)


def parse_numbers(text: str) -> list[float] | None:
    """Return the numbers in `text`, or None if it has anything else but separators and brackets.

    >>> parse_numbers("[1, –0.5]"), parse_numbers("1 - 0.5")
    ([1.0, -0.5], None)
    """
    tokens = re.findall(r"[^\s,;()\[\]]+", normalize_minus_signs(text))
    if all(re.fullmatch(NUMBER_PATTERN, token) for token in tokens):
        return [*map(float, tokens)]
    return None
