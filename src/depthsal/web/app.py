"""The HTTP service: its routes, the status code of each exception, and its start under Uvicorn."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Form, Header, HTTPException, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from depthsal.errors import (
    DepthsalError,
    UsageError,
    format_list,
    format_option,
    use_option_formatter,
)
from depthsal.io.demo import DEMO_IMAGE
from depthsal.io.images import limit_decoder_threads
from depthsal.io.writing.encoders import IMAGE_FORMATS
from depthsal.outputs import OutputType
from depthsal.parallel import count_available_cores
from depthsal.predictor import Predictor
from depthsal.runtime.weights import find_model
from depthsal.web import page
from depthsal.web.cache import PredictionCache
from depthsal.web.form import FILE_FIELDS, REPEATABLE_FIELDS, PageForm, PredictForm
from depthsal.web.limits import Limits, RequestLimiter
from depthsal.web.messages import format_as_field, format_as_label, format_validation_error
from depthsal.web.responses import UNMATCHED_EDITS_HEADER, handle_predict
from depthsal.web.uploads import detect_modalities, is_named_after

STATIC_DIRECTORY = Path(__file__).with_name("static")
_MAX_FIELD_BYTES = 1_000_000
"""The maximum size of a text field, of which only `edits` is long."""
_REVALIDATE_HEADERS = {"Cache-Control": "no-cache"}

ApiBody = Annotated[PredictForm, Form(media_type="multipart/form-data")]
PageBody = Annotated[PageForm, Form(media_type="multipart/form-data")]
_IdHeader = Annotated[str, Header(max_length=64)]


class _RevalidatedStaticFiles(StaticFiles):
    """Static files that browsers revalidate on each load, so that two releases are never mixed."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_REVALIDATE_HEADERS)
        return response


class Health(BaseModel):
    models: list[str]
    max_megabytes: int


class Problem(BaseModel):
    detail: str


_OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "An image, the objects as JSON, or a point cloud as PLY.",
        "content": {
            output.get_media_type(name): {} for output in OutputType for name in IMAGE_FORMATS
        },
        "headers": {
            "Depthsal-Found": {"schema": {"type": "boolean"}},
            "Depthsal-Confidence": {"schema": {"type": "number"}},
            "Depthsal-Doubtful": {"schema": {"type": "boolean"}},
            "Depthsal-Depth-Used": {"schema": {"type": "boolean"}},
            UNMATCHED_EDITS_HEADER: {
                "description": "The comma-separated indices of the `edits` that had no effect.",
                "schema": {"type": "string"},
            },
            "Depthsal-Notes": {
                "description": "Assumptions and warnings, as a JSON list of strings.",
                "schema": {"type": "string"},
            },
        },
    },
    413: {"description": "The body exceeds `max_megabytes` of `/health`.", "model": Problem},
    422: {"description": "A file or an option is invalid.", "model": Problem},
    503: {"description": "The queue is full.", "model": Problem},
}


def create_app(
    predictors: Mapping[str, Predictor],
    limits: Limits,
    page_predictors: Mapping[str, Predictor] | None = None,
) -> FastAPI:
    """Create the service for `predictors`, keyed by model name. The first is the default.

    `page_predictors`, with the same keys, serve the web page instead.
    """
    app = FastAPI(
        title="depthsal",
        summary="RGB-D salient object segmentation and background removal.",
        version=version("depthsal"),
        docs=None,  # The built-in pages load their scripts from a CDN.
        form_limits={
            "max_files": len(FILE_FIELDS),
            "max_fields": 256,
            "max_part_size": _MAX_FIELD_BYTES,
        },
        exception_handlers={
            DepthsalError: _handle_input_error,
            RequestValidationError: _handle_validation_error,
            400: _handle_malformed_form,
        },
    )
    app.add_middleware(RequestLimiter, limits=limits)
    pool, cache = ThreadPoolExecutor(limits.jobs), PredictionCache()
    thread_count = min(filter(None, (p.threads for p in predictors.values())), default=None)

    async def run_in_pool(job: Callable[[], Response], request: Request) -> Response:
        return await _await_job(pool.submit(limit_decoder_threads(thread_count)(job)), request)

    async def dispatch_form(
        handler: Callable[..., Response],
        form: PredictForm,
        request: Request,
        *,
        is_page: bool = True,
    ) -> Response:
        await _reject_ignored_fields(request)
        name = form.model or next(iter(predictors))
        if name not in predictors:
            raise UsageError(f"model must be one of {', '.join(predictors)}")
        predictor = (page_predictors if is_page and page_predictors else predictors)[name]
        formatter = format_as_label if is_page else format_as_field
        job = partial(use_option_formatter(formatter)(handler), predictor, form)
        return await run_in_pool(job, request)

    @app.post("/v1/predict", response_class=Response, responses=_OPENAPI_RESPONSES)
    async def predict(form: ApiBody, request: Request) -> Response:
        """Segment the salient objects. The output is upright, and full size unless cropped."""
        return await dispatch_form(handle_predict, form, request, is_page=False)

    @app.get("/health", name="health")
    async def get_health() -> Health:
        """List the models, the default first. This responds even while the queue is full."""
        return Health(models=list(predictors), max_megabytes=limits.megabytes)

    @app.get("/", include_in_schema=False)
    async def get_index() -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html", headers=_REVALIDATE_HEADERS)

    @app.get("/docs", include_in_schema=False)
    async def get_docs() -> Response:
        return FileResponse(STATIC_DIRECTORY / "docs.html", headers=_REVALIDATE_HEADERS)

    @app.post("/page/modalities", include_in_schema=False)
    async def get_modalities(files: list[UploadFile], request: Request) -> Response:
        job = use_option_formatter(format_as_label)(lambda: JSONResponse(detect_modalities(files)))
        return await run_in_pool(job, request)

    @app.post("/page/match-names", include_in_schema=False)
    async def match_names(
        depth: Annotated[str, Form()], photos: Annotated[list[str], Form()]
    ) -> list[bool]:
        return [is_named_after(depth, image_name) for image_name in photos]

    async def get_session(depthsal_visit: _IdHeader, depthsal_files: _IdHeader) -> page.Session:
        return page.Session(cache, depthsal_visit, depthsal_files)

    Session = Annotated[page.Session, Depends(get_session)]

    @app.post("/page/scene", include_in_schema=False)
    async def get_scene(form: PageBody, session: Session, request: Request) -> Response:
        return await dispatch_form(session.describe_scene, form, request)

    @app.post("/page/result/{view}", include_in_schema=False)
    async def get_result(
        view: page.View, form: PageBody, session: Session, request: Request
    ) -> Response:
        handler = partial(session.render_result, view)
        return await dispatch_form(handler, form, request)

    @app.post("/page/preview", include_in_schema=False)
    async def get_preview(form: PageBody, session: Session, request: Request) -> Response:
        return await dispatch_form(session.render_preview, form, request)

    app.mount("/static", _RevalidatedStaticFiles(directory=STATIC_DIRECTORY))
    app.mount("/sample", StaticFiles(directory=DEMO_IMAGE.parent))
    app.mount("/swagger-ui", StaticFiles(packages=[("fastapi_offline", "static")]))
    return app


async def _reject_ignored_fields(request: Request) -> None:
    """Raise `UsageError` for query parameters and duplicate fields, which would be ignored."""
    if request.query_params:
        names = format_list(request.query_params)
        raise UsageError(f"{names}: pass options as form fields (curl -F), not in the URL")
    counts = Counter(name for name, _ in (await request.form()).multi_items())
    duplicates = [name for name in counts if counts[name] > 1 and name not in REPEATABLE_FIELDS]
    if duplicates:
        raise UsageError(f"{format_list(duplicates)}: expected one value per request")


async def _await_job(job: Future[Response], request: Request) -> Response:
    """Return the response of `job`, or cancel it if the client disconnects before it starts."""

    async def cancel_on_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        job.cancel()

    watcher, future = asyncio.create_task(cancel_on_disconnect()), asyncio.wrap_future(job)
    try:
        await asyncio.wait([future])
    finally:
        watcher.cancel()
    return Response(status_code=499) if future.cancelled() else future.result()


async def _handle_malformed_form(_: Request, error: HTTPException) -> Response:
    """Explain a parsing error, such as a file sent as a text field that exceeds `max_part_size`."""
    detail = (
        "cannot parse the form. Send photo and depth once each, as files (curl -F depth=@FILE), "
        f"and each option as a text field of up to {_MAX_FIELD_BYTES // 10**6} MB. {error.detail}"
    )
    return JSONResponse({"detail": detail}, 400)


async def _handle_input_error(_: Request, error: DepthsalError) -> Response:
    source = {"role": error.modality} if isinstance(error, page.UploadError) else {}
    return JSONResponse({"detail": str(error), **source}, 422)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Report pydantic's errors as one string, like other errors, without echoing the upload."""
    return JSONResponse({"detail": "; ".join(map(format_validation_error, error.errors()))}, 422)


def load_predictors(
    models: Sequence[str], jobs: int, device: str, refiner: str | None = None
) -> dict[str, Predictor]:
    """Load `models`, keyed by file stem so that clients never see a path on the server."""
    paths = list(dict.fromkeys(map(find_model, models)))
    if len({path.stem for path in paths}) < len(paths):
        raise UsageError("two model files have the same name; rename one of them")
    threads = max(1, count_available_cores() // jobs)
    return {p.stem: Predictor(p, threads=threads, device=device, refiner=refiner) for p in paths}


def copy_for_all_cores(predictor: Predictor) -> Predictor:
    """Return a large `predictor` with a thread per core, as a copy that loads on first use.

    A small one is fast enough, and keeps the API's rounding, which depends on the thread count.
    """
    core_count = count_available_cores()
    if predictor.threads == core_count or not predictor.model.is_large:
        return predictor
    clone = copy.deepcopy(predictor)
    clone.threads = clone.model.threads = clone.refiner.threads = core_count
    return clone


def run_server(predictors: dict[str, Predictor], limits: Limits, host: str, port: int) -> None:
    """Serve on `host` and `port` until the process is interrupted."""
    # The API's concurrent jobs divide the cores, whereas a page waits for one request at a time.
    page_predictors = {name: copy_for_all_cores(each) for name, each in predictors.items()}
    app = create_app(predictors, limits, page_predictors)
    try:
        uvicorn.run(app, host=host, port=port, access_log=False, ws="none")
    except SystemExit as error:  # Uvicorn has logged the cause.
        options = f"{format_option('host')} and {format_option('port')}"
        raise DepthsalError(f"cannot listen on {host}:{port}; see {options}") from error
