"""A model on its way to another process: the bytes of its `.trtx` file, which open there when they are first used."""

import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trtx._errors import TrtxError
from trtx._ir.graph import all_ops
from trtx._model.api import open_built
from trtx._model.forks import give_locks
from trtx._model.model import ClosedModel, Model
from trtx._model.submitted import Submitted
from trtx._plugins.devices import open_device
from trtx._plugins.registry import installed
from trtx._store.built import BuiltFile, read_built

Read = TypeVar("Read")


class Parcel(NamedTuple):
    file: bytes
    device: str
    """The kind to open it on, where TRTX_DEVICE names none."""
    cached: bool
    concurrency: int


def pack(model: Model) -> Parcel:
    recipe, everywhere = model._recipe, installed().package_of
    for op in all_ops(model.graph.ops):
        if (package := recipe.registry.package_of.get(op.type)) != everywhere.get(op.type):
            raise TrtxError(
                f"The model cannot be sent to another process, as its op {op.type!r} comes from {package}, which is "
                "not installed. Install that package, or save the model and open it there with registry=."
            )
    device = "auto" if model.device.simulated else model.device.name
    return Parcel(_through_file(model.save, Path.read_bytes), device, bool(recipe.cache), recipe.concurrency)


class SentModel(Model):
    """It opens late: a process that only hands it on needs no GPU, and a worker can first choose its own.

    An error while unpickling would also lose the task in a `multiprocessing.Pool`, which then waits for ever.
    """

    def __init__(self, parcel: Parcel) -> None:
        self._content: Parcel | Model | None = parcel
        self._built: BuiltFile | None = None
        give_locks(self, SentModel._make_locks)

    def _make_locks(self) -> None:
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        if name not in ("graph", "settings", "device", "program", "executable", "concurrency"):
            raise AttributeError(f"'Model' object has no attribute {name!r}")
        with self._lock:
            if name in ("graph", "settings") and isinstance(self._content, Parcel):
                return getattr(self._read(self._content), name)
            return getattr(self._opened(), name)

    def run(self, inputs: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        return self._opened().run(inputs, **options)

    def submit(self, inputs: Mapping[str, Any], **options: Any) -> Submitted:
        return self._opened().submit(inputs, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._opened().save(path)

    def close(self) -> None:
        with self._lock:
            if not isinstance(opened := self._content, Model):
                self._content = self._built = None
                return
        opened.close()

    def __reduce__(self) -> tuple[Any, ...]:
        content = self._content
        return (SentModel, (content,)) if isinstance(content, Parcel) else self._opened().__reduce__()

    def _read(self, parcel: Parcel) -> BuiltFile:
        self._built = self._built or _through_file(lambda path: path.write_bytes(parcel.file), read_built)
        return self._built

    def _opened(self) -> Model:
        with self._lock:
            if isinstance(parcel := self._content, Parcel):
                name, built = "the model that was sent to this process", self._read(parcel)
                device = open_device(os.environ.get("TRTX_DEVICE") or parcel.device)
                self._content = open_built(name, built, device, parcel.cached, None, installed(), parcel.concurrency)
                self._built = None
            if not isinstance(self._content, Model):
                raise ClosedModel
            return self._content


def _through_file(write: Callable[[Path], object], read: Callable[[Path], Read]) -> Read:
    try:
        with tempfile.TemporaryDirectory(prefix="trtx-") as folder:
            write(path := Path(folder, "sent.trtx"))
            return read(path)
    except OSError as error:
        raise TrtxError(f"A model is sent through a temporary file, which failed: {error}. Set TMPDIR.") from error
