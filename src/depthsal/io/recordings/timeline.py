"""Pairing of colour images with depth maps by timestamp, for directories, videos and bags."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

MAX_TIME_OFFSET_SECONDS = 0.125
"""The largest offset between an image and its depth at any frame rate: 3/4 of a frame at 6 fps."""
_DEFAULT_INTERVAL_SECONDS = 1 / 15


def list_intervals(times: Iterable[float]) -> list[float]:
    """Return the positive differences between consecutive `times`."""
    return [later - earlier for earlier, later in pairwise(times) if later > earlier]


def compute_time_tolerance(image_times: Iterable[float], depth_times: Iterable[float]) -> float:
    """Return the largest offset in seconds for a pair: 3/4 of a frame of the slower stream.

    Unsynchronised cameras are up to half a frame apart, whereas depth that is a full frame away is
    the neighbour of a dropped frame. The first decile of the intervals excludes dropped frames.

    >>> compute_time_tolerance([0, 0.125, 0.25, 0.5], [0, 0.0625])
    0.09375
    """
    streams = (sorted(list_intervals(times)) for times in (image_times, depth_times))
    periods = (intervals[len(intervals) // 10] for intervals in streams if intervals)
    return min(0.75 * max(periods, default=_DEFAULT_INTERVAL_SECONDS), MAX_TIME_OFFSET_SECONDS)


def pair_by_time[Image, Depth](
    images: Iterable[tuple[float, Image]], depths: Iterable[tuple[float, Depth]], tolerance: float
) -> Iterator[tuple[float, Image, Depth | None]]:
    """Yield each of `images` with its time and the nearest of `depths` within `tolerance`, or None.

    Both inputs are sorted by time. At most two depth frames are in memory at once.

    >>> images, depths = [(0, "a"), (1, "b"), (2, "c")], [(0.1, "A"), (1.9, "C")]
    >>> [image + (depth or "") for _, image, depth in pair_by_time(images, depths, 0.75)]
    ['aA', 'b', 'cC']
    """
    remaining = iter(depths)
    before, after = None, next(remaining, None)
    for time, image in images:
        while after and after[0] <= time:
            before, after = after, next(remaining, None)
        matches = [item for item in (before, after) if item and abs(item[0] - time) <= tolerance]
        nearest = min(matches, key=lambda item: abs(item[0] - time), default=None)
        yield time, image, nearest[1] if nearest else None
