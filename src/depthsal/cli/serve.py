"""The command `depthsal serve`."""

from typing import Annotated

from typer import Option

from depthsal.cli.options import DeviceOption, JobsOption
from depthsal.errors import UsageError, require_extra
from depthsal.io.sources import set_pixel_limit
from depthsal.options import OPTIONS
from depthsal.parallel import count_available_cores
from depthsal.runtime.weights import DEFAULT_MODEL, list_bundled_models


def serve(
    host: Annotated[
        str, Option(help="The bind address. 0.0.0.0 accepts remote clients, unauthenticated.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The TCP port; 0 picks a free one.")] = 8000,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|FILE",
            help="A bundled model, an exported one or a run. Repeatable; the first is the default.",
            show_default="all bundled",
        ),
    ] = None,
    refiner: Annotated[str | None, Option(metavar="FILE", help=OPTIONS["refiner"].help)] = None,
    device: DeviceOption = "cpu",
    jobs: JobsOption = None,
    queue: Annotated[int, Option(min=0, help="Requests that may wait beyond --jobs.")] = 32,
    max_megabytes: Annotated[int, Option(min=1, help="The size limit of a request body.")] = 64,
    max_megapixels: Annotated[int, Option(min=1, max=150, help="The size limit of an image.")] = 64,
) -> None:
    """Serve the web page and the HTTP API. Requires the `web` extra."""
    with require_extra("web"):
        from depthsal.web.app import load_predictors, run_server
        from depthsal.web.limits import Limits

    if not host.strip():  # A blank host, as from an unset shell variable, binds every interface.
        raise UsageError("--host is empty")
    set_pixel_limit(max_megapixels)
    limits = Limits(jobs or count_available_cores(), queue, max_megabytes)
    models = model or [DEFAULT_MODEL, *list_bundled_models()]
    run_server(load_predictors(models, limits.jobs, device, refiner), limits, host, port)
