"""The kernels that TensorRT-RTX compiles for a plan: kept in the store, and for a while after their engine closes.

TensorRT-RTX 1.6 leaks memory whenever such a cache is serialized or deserialized, so both are done only where needed.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from trtx.ext import KernelStore
from trtx_cuda.driver import Gpu

_KEPT_CACHES = 8
_KEPT_SHAPES = 4  # a cache that has met more holds too much memory to outlive its engine


class RuntimeCache:
    """One engine has it at a time."""

    def __init__(self, create: Callable[[], Any], name: str, data: bytes | None) -> None:
        self.raw, self._name = create(), name
        self._loaded = bool(data and self.raw.deserialize(data))
        self._stored_bytes = len(data) if data and self._loaded else 0
        self._shapes: set[object] = set()
        self._unsaved = not self._loaded

    @classmethod
    def open(cls, create: Callable[[], Any], plan: bytes, store: KernelStore, gpu: Gpu) -> "RuntimeCache":
        name = f"rtx {hashlib.sha256(plan).hexdigest()}"
        data = store.get(name)
        return (gpu.kept.pop(name, None) if data else None) or cls(create, name, data)

    def borrow(self, data: bytes) -> None:
        """Start with another engine's kernels, if none of its own were stored."""
        if data and not self._loaded:
            self.raw.deserialize(data)

    def serialized(self) -> bytes:
        return bytes(self.raw.serialize() or b"")

    def meet(self, shapes: object) -> None:
        self._unsaved |= shapes not in self._shapes
        self._shapes.add(shapes)

    def flush(self, store: KernelStore) -> None:
        if self._unsaved:
            self._store(store)

    def renewed(self, create: Callable[[], Any], store: KernelStore) -> "RuntimeCache":
        """The same kernels, without what was kept for each shape. No context may be using this cache."""
        data = self._store(store)
        self.raw = None
        return RuntimeCache(create, self._name, data)

    def close(self, gpu: Gpu) -> None:
        self._unsaved = False  # not at a flush: a shape's kernels go on being compiled in the background
        if self._loaded and len(self._shapes) <= _KEPT_SHAPES:
            gpu.kept[self._name] = self
            for name in list(gpu.kept)[:-_KEPT_CACHES]:
                gpu.kept.pop(name, None)

    def _store(self, store: KernelStore) -> bytes:
        data = self.serialized()
        if len(data) > self._stored_bytes:
            store.put(self._name, data)
            self._stored_bytes = len(data)
        return data
