"""An LRU cache of each session's last prediction, so that changing an option reruns no network."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from depthsal.arrays import Mask
from depthsal.predictor import Result
from depthsal.segmentation.edit_list import Edit

TIME_TO_LIVE_SECONDS = 300
"""An entry expires this long after its last use."""
CAPACITY_PIXELS = 32_000_000
"""The maximum total `pixel_count` of all entries. The newest entry is never evicted."""
_ENTRY_OVERHEAD_PIXELS = 2_000_000
"""The allowance for an entry's intermediate arrays, which is independent of the image size."""
_MAX_CACHED_PREFIXES = 64
"""The number of selections that an `EditHistory` stores. Undoing beyond them replays the edits."""
_PREFIX_OVERHEAD_PIXELS = 300_000
"""The allowance for one stored selection, which is about 4 MB."""


class EditHistory:
    """The results of prefixes of edit lists, so that appending, undoing and redoing are fast."""

    def __init__(self, unedited: Result) -> None:
        self._unedited = unedited.apply_edits([])
        self._prefixes: dict[tuple[Edit, ...], Result] = {}
        """In order of last use. No output is computed on these results, which keeps them small."""
        self._latest: tuple[tuple[Edit, ...], Result] = (), self._unedited
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._prefixes)

    def get_result(self, edits: Sequence[Edit]) -> Result:
        """Return the result after `edits`, applying only those after the longest stored prefix."""
        key = tuple(edits)
        with self._lock:
            if key != self._latest[0]:
                stored = self._compute_result(key)
                self._latest = key, stored.with_segmentation(stored.segmentation)
            return self._latest[1]

    def _compute_result(self, edits: tuple[Edit, ...]) -> Result:
        prefixes = self._prefixes
        longest = max((p for p in prefixes if p == edits[: len(p)]), key=len, default=())
        result = prefixes[longest] = prefixes.pop(longest, self._unedited)
        for index in range(len(longest), len(edits)):
            unmatched = result.unmatched_edits
            result = prefixes[edits[: index + 1]] = result.apply_edits([edits[index]])
            result.unmatched_edits = (*unmatched, index) if result.unmatched_edits else unmatched
            while len(prefixes) > _MAX_CACHED_PREFIXES:
                del prefixes[next(iter(prefixes))]
        return result


@dataclass
class CacheEntry:
    """A prediction, the user's mask, and the latest value of each stage derived from them."""

    key: Hashable
    prediction: Result
    user_mask: Mask | None = None
    _values: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def get_value[Value](self, stage: str, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the last value of `stage` if its `key` matches; otherwise call `compute`."""
        cached = self._values.get(stage)
        if cached is None or cached[0] != key:
            cached = self._values[stage] = (key, compute())
        value: Value = cached[1]
        return value

    @property
    def pixel_count(self) -> int:
        scene = self.prediction.scene
        depth_pixels = scene.depth.values.size if scene.depth else 0
        mask_pixels = 0 if self.user_mask is None else self.user_mask.size
        histories = [
            value for _, value in [*self._values.values()] if isinstance(value, EditHistory)
        ]
        overhead = _ENTRY_OVERHEAD_PIXELS + _PREFIX_OVERHEAD_PIXELS * sum(map(len, histories))
        return scene.rgb.size // 3 + depth_pixels + mask_pixels + overhead


class PredictionCache:
    """One entry per session ID, which is a random string that only its page knows."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[CacheEntry, threading.Timer]] = {}
        self._lock = threading.RLock()

    def get_or_create(
        self, session_id: str, key: Hashable, create: Callable[[], CacheEntry]
    ) -> CacheEntry:
        """Return the entry of `session_id` if its `key` matches; otherwise cache `create()`."""
        entry = self._pop_entry(session_id)
        if entry is None or entry.key != key:
            del entry  # Free its memory before the next prediction.
            entry = create()
        timer = threading.Timer(TIME_TO_LIVE_SECONDS, self._pop_entry, [session_id])
        timer.daemon = True
        with self._lock:
            self._pop_entry(session_id)  # A concurrent request may have stored one meanwhile.
            budget = CAPACITY_PIXELS - entry.pixel_count
            while self._entries and sum(e.pixel_count for e, _ in self._entries.values()) > budget:
                self._pop_entry(next(iter(self._entries)))
            self._entries[session_id] = (entry, timer)
            timer.start()
        return entry

    def _pop_entry(self, session_id: str) -> CacheEntry | None:
        with self._lock:
            if session_id not in self._entries:
                return None
            entry, timer = self._entries.pop(session_id)
            timer.cancel()
            return entry
