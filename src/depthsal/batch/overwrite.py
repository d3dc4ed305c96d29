"""The policy that decides whether a command may replace an existing file at an output path.

Without `--overwrite`, only an unmodified depthsal output is replaced. A prompted output (one whose
object the user selected) is replaced only by another prompted output. In an output directory, the
old file must also have the same output type and source image, and a prompt that is no more specific
than the new one. No command deletes an output.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from depthsal.errors import DepthsalError, UsageError, format_list, format_option
from depthsal.io.writing.atomic import replace_atomically
from depthsal.io.writing.provenance import Origin, Provenance, read_provenance


@dataclass(frozen=True)
class OverwritePolicy:
    """Applies the overwrite policy to the outputs of one run."""

    overwrite: bool = False
    is_directory_output: bool = False
    """Whether the user specified only a directory, so that the run generates the file names."""
    hint: str = ""
    """The remedy that error messages suggest, for a command without `--overwrite`."""
    provenance_reader: Callable[[Path], Provenance | None] = read_provenance
    """Reads a file's provenance metadata. Override it if that is stored outside the file."""
    source_type: str = "image"
    """What error messages call the source of an output."""

    def find_conflicts(self, outputs: Mapping[Path, Origin | None]) -> str:
        """Return a message naming the paths in `outputs` that may not be replaced, or "" if none.

        `outputs` maps the path of each new output to its origin, if it has one.
        """
        paths_by_reason = defaultdict(list)
        for path, origin in outputs.items():
            if reason := self._explain_conflict(path, origin):
                paths_by_reason[reason].append(path)
        conflicts = [
            f"cannot overwrite {format_list(paths, 3)}: {reason}"
            for reason, paths in paths_by_reason.items()
        ]
        hint = self.hint or f"use another output path, or pass {format_option('overwrite', True)}"
        return "; ".join([*conflicts, hint]) if conflicts else ""

    def validate_outputs(self, outputs: Mapping[Path, Origin | None]) -> None:
        """Raise `UsageError` if a path in `outputs` may not be replaced. Call it before a run."""
        if message := self.find_conflicts(outputs):
            raise UsageError(message)

    @contextmanager
    def replace_file(self, path: Path, origin: Origin | None = None) -> Iterator[Path]:
        """Yield a temporary path, which atomically replaces `path` if the policy allows it.

        The policy is applied on exit, because the user may have edited `path` during a long run.
        """
        with replace_atomically(path) as temporary_path:
            yield temporary_path
            if message := self.find_conflicts({path: origin}):
                raise DepthsalError(message)

    def write_output(self, content: memoryview, path: Path, origin: Origin | None = None) -> None:
        """Atomically write `content` to `path` if the policy allows it."""
        with self.replace_file(path, origin) as temporary_path:
            temporary_path.write_bytes(content)

    def _explain_conflict(self, path: Path, new: Origin | None) -> str:
        """Return why an output with the origin `new` may not replace `path`, or "" if it may."""
        if self.overwrite or not path.is_file() or not path.stat().st_size:
            return ""
        provenance = self.provenance_reader(path)
        if not (provenance and provenance.intact):
            return "depthsal did not write it, or it was modified since"
        old = provenance.origin
        if self.is_directory_output and new:
            if old is None:
                return f"it does not record its source {self.source_type}"
            if old.path_digest != new.path_digest and old.image_digest != new.image_digest:
                return f"it is another {self.source_type}'s {old.output_type}"
            if old.output_type != new.output_type:
                return f"it is this {self.source_type}'s {old.output_type}"
            if new.prompt_scope and new.prompt_scope < old.prompt_scope:
                return "it was edited with a more specific prompt than this run's"
        if old and old.prompt_scope and not (new and new.prompt_scope):
            return "its object was selected by a prompt, and this run has no prompt"
        return ""


def describe_stale_files(directories: Collection[Path], current_paths: Collection[Path]) -> str:
    """Return a note on the visible files in `directories` that are not `current_paths`, or ""."""
    paths = sorted(
        path
        for directory in directories
        if directory.is_dir()
        for path in directory.iterdir()
        if path not in current_paths and not path.name.startswith(".") and path.is_file()
    )
    if not paths:
        return ""
    names = format_list(paths) if len(paths) <= 5 else f"{paths[0]} to {paths[-1]}"
    subject = "1 file remains" if len(paths) == 1 else f"{len(paths)} files remain"
    return f"{subject} from before this run: {names}"
