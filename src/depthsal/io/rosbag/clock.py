"""Capture times of a bag's images, from header stamps or else from receive times."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, starmap
from statistics import median
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depthsal.io.rosbag.bag import Bag, Message

_SAMPLE_MESSAGE_COUNT = 12
_MAX_JITTER_SECONDS = 5
"""The assumed bound on how much longer one message takes than another to reach the recorder."""


class BagClock:
    """A common time base for the `topics` of a bag.

    Header stamps are used if they increase and all topics take them from one clock. If that clock
    jumps, as when a camera synchronises its time of day, receive times bridge the jump.
    """

    def __init__(self, bag: Bag, topics: Sequence[str]) -> None:
        samples = [
            [*map(_get_times, islice(bag.read_messages(topic), _SAMPLE_MESSAGE_COUNT))]
            for topic in topics
        ]
        offsets = [median(stamp - received for stamp, received in sample) for sample in samples]
        stamps_increase = all(rows[-1][0] > (rows[0][0] if rows[1:] else 0) for rows in samples)
        self.uses_stamps = stamps_increase and max(offsets) - min(offsets) < _MAX_JITTER_SECONDS
        self._initial_offset = offsets[0]
        self.sample_times = [[*starmap(self._create_estimator(), sample)] for sample in samples]
        """The capture times of each topic's first messages, for estimating its frame rate."""

    def assign_times(self, messages: Iterable[Message]) -> Iterator[tuple[float, Any]]:
        """Yield the capture time in seconds and the content of each of one topic's `messages`."""
        estimate_time = self._create_estimator()
        for message in messages:
            yield estimate_time(*_get_times(message)), message.content

    def _create_estimator(self) -> Callable[[float, float], float]:
        """Return a stateful function from consecutive (stamp, receive time) to capture times."""
        correction, offset, previous_time = 0.0, self._initial_offset, math.nan

        def estimate_time(stamp: float, receive_time: float) -> float:
            nonlocal correction, offset, previous_time
            if not self.uses_stamps:
                return receive_time
            time = stamp + correction
            is_continuous = abs(time - previous_time) < 1  # even if the recorder has stalled
            has_drifted = abs(time - receive_time - offset) > _MAX_JITTER_SECONDS
            if not is_continuous and (time < previous_time or has_drifted):
                time = receive_time + offset
            correction, offset, previous_time = time - stamp, time - receive_time, time
            return time

        return estimate_time


def _get_times(message: Message) -> tuple[float, float]:
    stamp = message.content.header.stamp
    return stamp.sec + stamp.nanosec / 10**9, message.receive_time
