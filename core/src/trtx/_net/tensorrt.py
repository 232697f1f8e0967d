"""The one place that imports TensorRT, in either of its builds, and only once it is used."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from trtx._errors import TrtxError, Unsupported
from trtx._ir.types import DType

OLDEST = {"tensorrt": (10, 16), "tensorrt_rtx": (1, 4)}
"""The builds in order of preference, each with its oldest supported release."""
_TYPE_NAMES = {
    "float32": "FLOAT",
    "float16": "HALF",
    "bfloat16": "BF16",
    "int8": "INT8",
    "uint8": "UINT8",
    "int32": "INT32",
    "int64": "INT64",
    "bool": "BOOL",
}
_PLACE_IN_SOURCE = re.compile(r" In \S+ at /\S+:\d+")
"""Where in TensorRT's own source an error arose, which tells a user nothing. The log keeps it."""
_log = logging.getLogger("trtx.tensorrt")
_log.addHandler(logging.NullHandler())
_listening = threading.local()


@functools.cache
def _module() -> ModuleType:
    chosen = os.environ.get("TRTX_TENSORRT")
    if chosen and chosen not in OLDEST:
        raise TrtxError(f"TRTX_TENSORRT must be {' or '.join(OLDEST)}, not {chosen!r}.")
    failures = []
    for name in [chosen] if chosen else OLDEST:
        try:
            # Two builds cannot share a process, so one that is known to be too old is not even imported.
            if stated := _stated_version(name):
                _require_supported(name, stated)
            module = importlib.import_module(name)
            _require_supported(name, getattr(module, "__version__", ""))
            return module
        except TrtxError as error:
            failures.append(str(error))
        except Exception as error:
            if getattr(error, "name", None) != name:
                failures.append(f"Importing {name} failed: {error}.")
    lack = "No supported TensorRT is installed." if failures else "TensorRT is not installed."
    asked = [f"TRTX_TENSORRT asks for {chosen} alone."] if chosen else []
    remedy = "Run `pip install tensorrt-rtx`, which also works with no GPU, or `pip install --upgrade tensorrt`."
    raise TrtxError(" ".join([lack, *failures, *asked, remedy]))


def _stated_version(name: str) -> str | None:
    """From the package's source, or else from the metadata that pip put beside it."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if not spec or not spec.origin or not spec.origin.endswith(".py"):
        return None
    source = Path(spec.origin)
    if stated := re.search(rb"""^__version__ = ["']([\w.]+)""", source.read_bytes(), re.MULTILINE):
        return stated[1].decode()
    site = source.parents[bool(spec.submodule_search_locations)]
    return next((one.version for one in importlib.metadata.distributions(name=name, path=[str(site)])), None)


def _require_supported(name: str, version: str) -> None:
    if not (release := re.match(r"(\d+)\.(\d+)", version)):
        raise TrtxError(f"What Python imports as {name} is not TensorRT: is a file or folder of yours named so?")
    if tuple(map(int, release.groups())) < OLDEST[name]:
        raise TrtxError("{} {} is too old: trtx needs {}.{} or newer.".format(name, version, *OLDEST[name]))


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__version__"):
            raise AttributeError(name)  # probes by inspect, pytest and pluggy must not cost an import
        value = getattr(_module(), name)
        setattr(self, name, value)
        return value


trt: Any = _Lazy()


def is_rtx() -> bool:
    return _module().__name__ == "tensorrt_rtx"


def tensorrt_version() -> str:
    """The build and its version, such as "tensorrt_rtx 1.6.1.120"."""
    return f"{_module().__name__} {_module().__version__}"


def to_trt(dtype: npt.DTypeLike) -> Any:
    name = np.dtype(dtype).name
    if name not in _TYPE_NAMES:
        raise Unsupported(f"TensorRT has no {name} tensors")
    return getattr(trt.DataType, _TYPE_NAMES[name])


def from_trt(dtype: Any) -> DType:
    return np.dtype(next(name for name, spelled in _TYPE_NAMES.items() if spelled == dtype.name))


@functools.cache
def logger() -> Any:
    """TensorRT wants one logger for the life of the process. This one passes messages on to `logging`."""
    worst = int(trt.ILogger.Severity.ERROR)

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            _log.debug("%s", message)
            if int(severity) <= worst:
                for errors in getattr(_listening, "lists", ()):
                    # With no GPU, each error is followed by a complaint about the driver that is not its cause.
                    if not (errors and "catchCudaError" in message):
                        errors.append(_PLACE_IN_SOURCE.sub("", message))

    return Logger()


@contextmanager
def logged_errors() -> Iterator[list[str]]:
    """Collect what TensorRT logs as errors on this thread: its calls only return None or False."""
    outer = getattr(_listening, "lists", ())
    errors: list[str] = []
    _listening.lists = (*outer, errors)
    try:
        yield errors
    finally:
        _listening.lists = outer
