"""The `depthsal` program: command registration, signal handling and exit codes.

Every command module is imported at start-up, so each defers its slow imports until it runs.
"""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated

import typer

from depthsal.cli.benchmark import benchmark
from depthsal.cli.demo import demo
from depthsal.cli.evaluate import evaluate
from depthsal.cli.hha import hha
from depthsal.cli.inspect import inspect
from depthsal.cli.models import models, speed
from depthsal.cli.options import CommandFunction, StrictCommand
from depthsal.cli.predict import predict
from depthsal.cli.reproduce import MultiValueCommand, reproduce
from depthsal.cli.serve import serve
from depthsal.cli.track import track
from depthsal.cli.train import export, train
from depthsal.errors import DepthsalError, UsageError, format_flag, use_option_formatter

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS: list[CommandFunction] = [demo, predict, track, inspect, evaluate, benchmark]
_COMMANDS += [train, reproduce, export, hha, models, speed, serve]
for command in _COMMANDS:
    app.command(cls=MultiValueCommand if command is reproduce else StrictCommand)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"depthsal {version('depthsal')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """RGB-D salient object segmentation and background removal.

    The exit status is 0 on success, 1 if an input failed, and 2 for a usage error.
    """


@contextmanager
def _convert_signals_to_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM and SIGHUP, and re-raise the signal after unwinding.

    Unwinding removes partial files and locks. An ignored signal, as under nohup, stays ignored.
    """
    received_signals: list[int] = []
    main_pid = os.getpid()

    def handle_signal(signum: int, _frame: object) -> None:
        signal.signal(signum, signal.SIG_DFL)  # A second signal terminates immediately.
        if os.getpid() != main_pid:  # A forked worker has nothing to clean up.
            signal.raise_signal(signum)
        received_signals.append(signum)
        raise KeyboardInterrupt

    signums = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handled_signals = [signum for signum in signums if signal.getsignal(signum) == signal.SIG_DFL]
    for signum in handled_signals:
        signal.signal(signum, handle_signal)
    try:
        yield
    finally:
        for signum in handled_signals:
            signal.signal(signum, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])


def main() -> None:
    """Run the command in `sys.argv`, and convert expected exceptions to exit statuses 1 and 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may not cover every file name.
            stream.reconfigure(errors="backslashreplace")
    try:
        with _convert_signals_to_interrupt(), use_option_formatter(format_flag):
            app()
    except (DepthsalError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
