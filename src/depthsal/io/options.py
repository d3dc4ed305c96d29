"""`ReadOptions`, which the Python API, the command line and the web service share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from depthsal.errors import UsageError, format_option
from depthsal.io.calibration.extrinsics import ExtrinsicsSource
from depthsal.io.calibration.intrinsics import IntrinsicsSource
from depthsal.io.depth.scale import format_inverse_scale_hint
from depthsal.io.sources import read_file_object
from depthsal.scene import Polarity, is_positive_number

PolarityOption = Literal["auto", "bright", "dark"]


@dataclass(frozen=True)
class ReadOptions:
    """What the user specifies about an image and its depth. The defaults specify nothing."""

    near: PolarityOption | None = None  # the depth polarity
    """The depth's polarity: "bright" if larger values are nearer, "dark" if they are farther."""
    depth_scale: float | None = None
    """The depth's units per metre: 1000 for millimetres."""
    intrinsics: IntrinsicsSource | None = None
    """The colour camera's intrinsics, in pixels of the upright image."""
    side_by_side: bool | None = None
    """Whether one half of the image is depth. If None, only an unambiguous image is split."""
    no_depth: bool = False
    """Whether to ignore depth that is embedded in the image file."""
    use_original: bool = False
    """Whether the unblurred original embedded in an Android portrait replaces the primary image."""
    depth_intrinsics: IntrinsicsSource | None = None
    """The intrinsics of a separate depth camera, in pixels of the depth map."""
    extrinsics: ExtrinsicsSource | None = None
    """[R | t] from the depth camera's frame to the colour camera's, in metres."""
    rectified: bool | None = None
    """Whether lens distortion has been removed from the images."""

    def __post_init__(self) -> None:
        for name in ("intrinsics", "depth_intrinsics", "extrinsics"):  # each frame reads them again
            vars(self)[name] = read_file_object(getattr(self, name), name)
        polarity, scale = self.near, self.depth_scale
        if polarity not in (None, "auto", "bright", "dark"):
            raise UsageError(
                f"{format_option('near')} must be 'auto', 'bright' or 'dark', not {polarity!r}"
            )
        if scale is not None and not is_positive_number(scale):
            raise UsageError(
                f"{format_option('depth_scale')} must be a number above 0 (1000 for millimetres), "
                f"not {scale!r}"
            )
        if scale is not None and scale < 1 / 250:
            raise UsageError(
                f"{format_option('depth_scale', float(scale))} would put any scene too far away. "
                f"{format_inverse_scale_hint(scale)}"
            )
        for name in ("side_by_side", "no_depth", "use_original", "rectified"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise UsageError(f"{format_option(name)} must be true or false, not {value!r}")

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> ReadOptions:
        """Build options from the `arguments` whose keys are field names, ignoring the others."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    @property
    def explicit_options(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        values = vars(self) | {"near": self.explicit_polarity}
        return [field.name for field in fields(self) if values[field.name] is not field.default]

    @property
    def explicit_polarity(self) -> Polarity | None:
        """The polarity that the user specified, or None if it is to be inferred."""
        return None if self.near == "auto" else self.near
