"""User-facing exceptions, and formatting helpers for their messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

type OptionValue = str | float | bool | None
type OptionFormatter = Callable[[str, OptionValue], str]
"""Formats an option's Python name and optional value in the syntax of one interface."""


class DepthsalError(Exception):
    """An input, a model or a run cannot be used. The message names the cause."""


class UsageError(DepthsalError):
    """A `DepthsalError` for an option or argument that is invalid regardless of the input files."""


def format_keyword(name: str, value: OptionValue) -> str:
    """Format the option `name` and its `value` as a Python keyword argument."""
    return f"{name}=" if value is None else f"{name}={value!r}"


def format_flag(name: str, value: OptionValue) -> str:
    """Format the option `name` and its `value` as a command-line flag."""
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


_FORMATTER: ContextVar[OptionFormatter] = ContextVar("option_formatter", default=format_keyword)


def format_option(name: str, value: OptionValue = None) -> str:
    """Format the option `name` and its `value` in the syntax of the user's current interface.

    The result depends on the context, so call this when building a message, not at import time.

    >>> format_option("depth_scale"), format_option("near", "dark")
    ('depth_scale=', "near='dark'")
    >>> with use_option_formatter(format_flag):
    ...     format_option("depth_scale", 1000.0), format_option("side_by_side", False)
    ('--depth-scale 1000', '--no-side-by-side')
    """
    if isinstance(value, float):
        value = int(value) if value.is_integer() else float(f"{value:.6g}")
    return _FORMATTER.get()(name, value)


@contextmanager
def use_option_formatter(formatter: OptionFormatter) -> Iterator[None]:
    """Make `format_option` use `formatter` within the block, in the current thread."""
    with _FORMATTER.set(formatter):
        yield


@contextmanager
def convert_input_errors(convert: Callable[[DepthsalError], DepthsalError]) -> Iterator[None]:
    """Re-raise a `DepthsalError` as `convert(error)`. A `UsageError` passes unchanged."""
    try:
        yield
    except UsageError:
        raise
    except DepthsalError as error:
        raise convert(error) from error


def make_conflict_error(name: str, switch: str) -> UsageError:
    """Return the error for passing both the option `name` and the boolean option `switch`."""
    return UsageError(f"pass {format_option(name)} or {format_option(switch, True)}, not both")


def validate_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise `UsageError` unless `value`, of the argument `name`, is in `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import within the block into a `DepthsalError` that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DepthsalError(
            f"this needs the '{extra}' extra ({error.name} is missing). In the depthsal checkout, "
            f"run: pip install '.[{extra}]'; or from a git URL: "
            f"pip install 'depthsal[{extra}] @ git+URL'"
        ) from error


def format_list(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first `max_items` of `items` with commas, and append the count of the others.

    >>> format_list("abcde", 3)
    'a, b, c and 2 more'
    """
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_items} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix
