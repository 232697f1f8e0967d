"""The peer's engine as a model of `trtx serve`. It joins no requests, and has all else that ours has."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtx import Array
from trtx_serve._batches import made_up
from trtx_serve._offers import Offer

CALLS_AT_ONCE = 4
"""As many as a model of trtx runs by default."""


@dataclass(frozen=True)
class PeerOffer(Offer):
    stem: Path = Path()

    def warmed(self, device: str, progress: Callable[[str], None]) -> tuple[Any, None]:
        inputs = next(made_up(self.graph, {name: one.opt for name, one in self.settings.profiles[0].items()}))
        return _Lanes(self.stem, inputs, list(self.outputs)), None

    def finish_warming(self, model: Any) -> None:
        """Its one shape is static, and all its lanes have their graphs already."""


class _Lanes:
    """Calls overlap on one engine. Each thread has a context, a stream and a captured graph of its own."""

    def __init__(self, stem: Path, inputs: Mapping[str, Array], outputs: list[str]) -> None:
        from loops import Loop, fastest_loop  # the command itself uses no GPU
        from peer import Peer, use_gpu

        self._context, self._outputs = use_gpu(), outputs
        first = fastest_loop(peer := Peer.load(stem), inputs)
        self._spare = [first, *(Loop(peer.another(), inputs, first.way) for _ in range(CALLS_AT_ONCE - 1))]
        self._context.pop()
        self._own, self._threads = threading.local(), ThreadPoolExecutor(CALLS_AT_ONCE, initializer=self._start)
        use_gpu.cache_clear()

    def submit(self, inputs: Mapping[str, Array]) -> "asyncio.Future[dict[str, Array]]":
        return asyncio.wrap_future(self._threads.submit(self._run, inputs))

    def _start(self) -> None:
        self._context.push()
        self._own.loop = self._spare.pop()

    def _run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The next call overwrites the pinned outputs, so they are copied."""
        return {name: array.copy() for name, array in zip(self._outputs, self._own.loop(inputs), strict=True)}
