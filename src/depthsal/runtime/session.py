"""An ONNX Runtime session for an exported model, with the model's metadata."""

import base64
import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

# Unless this is set before the import, ONNX Runtime stores a device identifier and reports each
# use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from depthsal.arrays import Float32Array
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.parallel import count_available_cores
from depthsal.runtime import metadata
from depthsal.runtime.weights import find_model

onnxruntime.disable_telemetry_events()  # in case the host program imported it first

_CPU_PROVIDER = "CPUExecutionProvider"
_DIRECTML_PROVIDER = "DmlExecutionProvider"
"""The provider that supports neither memory patterns nor concurrent calls on one session."""
_LIVE_SESSIONS: weakref.WeakSet[onnxruntime.InferenceSession] = weakref.WeakSet()


def find_providers(device: str) -> list[str]:
    """Return ONNX Runtime's execution providers for `device`, such as `cpu` or `cuda`."""
    available = {
        provider.removesuffix("ExecutionProvider").lower(): provider
        for provider in onnxruntime.get_available_providers()
        if provider != "AzureExecutionProvider"  # a client for remote models, not a device
    }
    if (name := str(device).lower().removesuffix("executionprovider")) not in available:
        raise UsageError(
            f"the device '{device}' is not available; this ONNX Runtime has "
            f"{', '.join(available)}. For cuda, install onnxruntime-gpu instead of onnxruntime"
        )
    return list(dict.fromkeys([available[name], _CPU_PROVIDER]))


def _keep_inherited_sessions() -> None:
    """Leak all sessions in a forked child, where freeing one would deadlock on its lost threads."""
    for session in _LIVE_SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


class Session:
    """A loaded network, with its instance head if it has one. It is thread-safe and fork-safe."""

    onnx: onnxruntime.InferenceSession
    _head: onnxruntime.InferenceSession | None

    def __init__(self, path: Path, threads: int | None = None, device: str = "cpu") -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise UsageError(f"{format_option('threads')} must be an integer >= 1: {threads!r}")
        self._path, self._threads, self._device = path, threads, device
        self._providers = find_providers(device)
        self._start()
        self._metadata = self.onnx.get_modelmeta().custom_metadata_map
        try:
            stored_info = json.loads(self._metadata[metadata.METADATA_KEY])
            if stored_info["format"] > metadata.MODEL_FORMAT:
                raise DepthsalError(f"{path} was exported by a newer depthsal; please upgrade")
            self.info = metadata.ModelInfo.model_validate(stored_info)
        except (KeyError, TypeError, ValueError) as error:
            raise DepthsalError(f"{path} was not made by `depthsal export`") from error
        self.outputs: list[str] = [output.name for output in self.onnx.get_outputs()]
        has_features = metadata.FEATURES_OUTPUT in self.outputs
        self.has_instance_head = has_features and metadata.INSTANCE_HEAD_KEY in self._metadata

    def run(self, **batches: Float32Array) -> dict[str, Float32Array]:
        """Run the network. Inputs and outputs are (B, C, H, W), keyed by their ONNX names."""
        self._restart_if_forked()
        with self._run_lock:
            return dict(zip(self.outputs, self.onnx.run(None, batches), strict=True))

    def run_instance_head(self, **batches: Float32Array) -> Float32Array:
        """Run the head on `rgb`, `depth`, `saliency` and `features`. Return (B, C, h, w)."""
        self._restart_if_forked()
        with self._load_lock:
            self._head = self._head or self._load(
                lambda: base64.b64decode(self._metadata[metadata.INSTANCE_HEAD_KEY])
            )
        with self._run_lock:
            return self._head.run(None, batches)[0]

    def _start(self) -> None:
        is_directml = self._providers[0] == _DIRECTML_PROVIDER
        self._run_lock = threading.Lock() if is_directml else nullcontext()
        self._load_lock = threading.Lock()
        self._head = None
        self.onnx = self._load(self._path.read_bytes)
        self._process_id = os.getpid()

    def _restart_if_forked(self) -> None:
        """Reload in a forked child, which could deadlock on a lock held by a parent's thread."""
        if self._process_id != os.getpid() and self._threads != 1:
            self._start()

    def _load(self, read_content: Callable[[], bytes]) -> onnxruntime.InferenceSession:
        path, provider = self._path, self._providers[0]
        options = onnxruntime.SessionOptions()
        # With 0, ONNX Runtime would pin a thread to each of the machine's cores.
        options.intra_op_num_threads = int(self._threads or count_available_cores())
        options.enable_mem_pattern = provider != _DIRECTML_PROVIDER
        options.log_severity_level = 4
        # Idle threads would spin while the rest of the call, or another caller, needs the core.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            content = read_content()
            if provider != _CPU_PROVIDER and b"MatMulInteger" in content:
                from depthsal.runtime.dequantization import dequantize_matmuls

                content = dequantize_matmuls(content)
            session = onnxruntime.InferenceSession(content, options, self._providers)
        except ImportError as error:
            raise UsageError(
                f"on the device '{self._device}', {path.name} must be converted to floats, which "
                "requires the onnx package: pip install onnx"
            ) from error
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise DepthsalError(f"{path} is truncated or not an ONNX model: {error}") from error
        _LIVE_SESSIONS.add(session)
        if provider not in session.get_providers():
            raise DepthsalError(f"ONNX Runtime could not start the device '{self._device}'")
        return session


class ModelFile:
    """A bundled name or a path, loaded on first use. A pickle stores it without the weights."""

    def __init__(self, source: str | Path, threads: int | None, device: str) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self.threads, self.device = threads, device

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties, which contain the sessions."""
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}

    @cached_property
    def path(self) -> Path:
        return find_model(self._source)

    @cached_property
    def session(self) -> Session:
        return Session(self.path, self.threads, self.device)

    @property
    def info(self) -> metadata.ModelInfo:
        return self.session.info
