"""Options that several commands share, and the validation that applies to every option."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option
from typer.core import TyperCommand

from depthsal.errors import UsageError
from depthsal.options import EDIT_OPTIONS, OPTIONS, Settings
from depthsal.outputs import OutputType

type CommandFunction = Callable[..., None]

_TYPED_ORDER_KEY = "depthsal.typed_order"
"""The key in a context's `meta` of the parameters' names, in the order of the command line."""

DepthOption = Annotated[
    Path | None,
    Option(
        help="A depth map, a directory of them, or - for standard input.",
        show_default="paired by file name, or embedded",
    ),
]
OutOption = Annotated[  # A Path would lose the trailing slash that indicates a directory.
    str,
    Option(
        "--out",
        "-o",
        metavar="PATH",
        help="The output directory; a file, for a single result; or - for standard output.",
    ),
]
JobsOption = Annotated[
    int | None,
    Option(min=1, help="Images or frames processed in parallel.", show_default="all cores"),
]
TopicOption = Annotated[
    str | None, Option(metavar="NAME", help="A ROS bag's colour topic.", show_default="detected")
]
DepthTopicOption = Annotated[
    str | None, Option(metavar="NAME", help="A ROS bag's depth topic.", show_default="detected")
]
PolarityOption = Annotated[
    list[str] | None,
    Option(
        metavar="[DATASET=]bright|dark",
        help="The depth polarity of all datasets or of DATASET: bright if larger values are "
        "nearer. Repeatable.",
        show_default="inferred from the masks",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
DeviceOption = Annotated[str, Option(help=OPTIONS["device"].help)]


def inject_settings(*names: str, **defaults: Any) -> Callable[[CommandFunction], CommandFunction]:
    """Expose the `OPTIONS` in `names` as flags, and pass their values as the argument `settings`.

    `defaults` overrides the default values of those options for the decorated command.
    """

    def decorate(function: CommandFunction) -> CommandFunction:
        injected = {name: OPTIONS[name].default for name in names} | defaults

        @wraps(function)
        def run_command(context: Context, **values: Any) -> None:
            options = {name: values.pop(name) for name in injected}
            order = [name for name in context.meta[_TYPED_ORDER_KEY] if name in EDIT_OPTIONS]
            function(settings=Settings.from_values(options | {"edit_order": (*order,)}), **values)

        declared = signature(function).parameters.values()
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in declared if p.name != "settings"]
        parameters += [_build_parameter(name, default) for name, default in injected.items()]
        parameters.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=Context))
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        vars(run_command)["__signature__"] = signature(function).replace(parameters=parameters)
        return run_command

    return decorate


def _build_parameter(name: str, default: Any) -> Parameter:
    spec = OPTIONS[name]
    flags = [f"--{name.replace('_', '-')}"] if spec.type is bool else []  # Omits the --no- form.
    annotation = Annotated[spec.type, Option(*flags, help=spec.help, metavar=spec.metavar)]  # type: ignore[name-defined]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _reject_output_paths(output_values: Iterable[str]) -> None:
    """Raise `UsageError` if a value of `--output` is a path, as other tools' option takes."""
    for value in output_values:
        if value == "-" or any(character in value for character in "./\\"):
            raise UsageError(
                f"--output takes a type ({', '.join(OutputType)}); "
                f"the path goes after -o: -o {value}"
            )


class StrictCommand(TyperCommand):
    """Rejects a repeated single-value option, and an empty value, which would be the path `.`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        _reject_output_paths(values.get("output") or ())
        ctx.meta[_TYPED_ORDER_KEY] = [parameter.name for parameter in occurrences]
        for parameter, count in Counter(occurrences).items():
            name = "/".join([*parameter.opts[:1], *parameter.secondary_opts])
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if count > 1 and not (parameter.multiple or is_switch):
                raise UsageError(f"{name} is specified {count} times, but takes one value")
            value = values.get(parameter.name or "")
            if "" in (value if isinstance(value, list | tuple) else [value]):
                raise UsageError(f"{name if name.startswith('-') else name.upper()} is empty")
        return super().parse_args(ctx, args)
