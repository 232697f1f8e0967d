"""The generated kernels on a GPU: compiled side by side, loaded once for each source, and launched."""

import hashlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings

from trtx.ext import Address, FusedLaunch, KernelStore
from trtx_cuda.driver import Gpu, checked
from trtx_cuda.nvrtc import compile_generated, with_headers
from trtx_cuda.streams import Stream

_MOST_THREADS = 32  # each compiler takes about 100 MB
_SHARED_BYTES = bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_OVERLAP = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_WORD = 8
ONE_TURN = np.void(bytes(_WORD * (9 + 24 * 13)))
"""An empty `Plan` of trtx_plan.cuh."""

Base = tuple[str, bool]
"""What an `Address` points into: its `name` and `own`."""


def compile_all(gpu: Gpu, sources: Iterable[str], store: KernelStore | None) -> dict[str, bytes]:
    """The machine code of each source. Only that which neither the store nor a stopwatch has is compiled."""
    names = {source: f"fused {hashlib.sha256(with_headers(source).encode()).hexdigest()}" for source in sources}
    cubins = {source: cubin for source, name in names.items() if store is not None and (cubin := store.get(name))}

    def make(source: str) -> bytes:
        cubin = gpu.tried.get(source) or compile_generated(source, gpu.capability)
        if store is not None:
            store.put(names[source], cubin)
        return cubin

    missing = [source for source in names if source not in cubins]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MOST_THREADS), "trtx-nvrtc") as pool:
        cubins.update(zip(missing, pool.map(make, missing), strict=True))
    return cubins


def takes_turns(launch: FusedLaunch) -> bool:
    """Whether its kernel has a `Plan` as a further parameter, by which it can take many turns of a loop."""
    return '#include "trtx_turns.cuh"' in launch.source


class Modules:
    """Every method needs the GPU to be current."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._modules: list[Any] = []
        self._functions: dict[str, Any] = {}
        self._shared_bytes: dict[str, int] = {}
        self._lock = threading.Lock()  # or one lane could lower the leave that another has just raised

    def __contains__(self, source: str) -> bool:
        return source in self._functions

    def load(self, cubins: Mapping[str, bytes]) -> None:
        for source, cubin in cubins.items():
            self._modules.append(checked(bindings.cuModuleLoadData(cubin)))
            self._functions[source] = checked(bindings.cuModuleGetFunction(self._modules[-1], b"kernel"))

    def function(self, launch: FusedLaunch) -> Any:
        """With leave to use the shared memory that the launch asks for."""
        function = self._functions[launch.source]
        with self._lock:
            if launch.shared > self._shared_bytes.get(launch.source, 0):
                checked(bindings.cuFuncSetAttribute(function, _SHARED_BYTES, int(launch.shared)))
                self._shared_bytes[launch.source] = launch.shared
        return function

    def close(self) -> None:
        """After their work has ended, and their graphs have gone."""
        self._functions.clear()
        self._shared_bytes.clear()
        while self._modules:
            bindings.cuModuleUnload(self._modules.pop())


class Launches:
    """Launches whose arguments are packed once, so that queueing one takes a few microseconds."""

    def __init__(self, modules: Modules, launches: Sequence[FusedLaunch], plan: np.void = ONE_TURN) -> None:
        self._overlaps = modules.gpu.capability >= (9, 0)
        bases: dict[Base, int] = {}
        packed, starts, firsts, addresses = bytearray(), list[int](), [], []
        for launch in launches:
            firsts.append(len(starts))
            for arg in [*launch.args, *[plan] * takes_turns(launch)]:
                starts.append(len(packed))
                if isinstance(arg, Address):
                    addresses.append(
                        (len(packed) // _WORD, bases.setdefault((arg.name, arg.own), len(bases)), arg.offset)
                    )
                    packed += bytes(_WORD)
                else:
                    packed += arg.tobytes() + bytes(-arg.itemsize % _WORD)
        self.bases = list(bases)
        self._places, self._base_of, self._offsets = np.array(addresses, np.int64).reshape(-1, 3).T
        self._words = np.frombuffer(packed, np.int64).copy()
        self._pointers = np.array(starts, np.int64) + self._words.ctypes.data
        table = self._pointers.ctypes.data
        self._calls = [
            (modules.function(one), tuple(map(int, one.grid)), int(one.threads), int(one.shared), table + first * _WORD)
            for one, first in zip(launches, firsts, strict=True)
        ]

    def point_at(self, addresses: Sequence[int]) -> None:
        """Give the address of each of `bases`. The driver copies arguments, so what is queued keeps the old ones."""
        self._words[self._places] = np.array(addresses, np.int64)[self._base_of] + self._offsets

    def enqueue(self, stream: Stream, indices: Iterable[int], *, behind_fused: bool = False) -> None:
        """Each may start before the one in front has ended. So may the first, if it is queued `behind_fused` ones."""
        config, attribute = bindings.CUlaunchConfig(), bindings.CUlaunchAttribute()
        attribute.id = _OVERLAP
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs = [attribute]
        config.blockDimY = config.blockDimZ = 1
        config.hStream = bindings.CUstream(stream.handle)
        for index in indices:
            function, grid, config.blockDimX, config.sharedMemBytes, arguments = self._calls[index]
            config.gridDimX, config.gridDimY, config.gridDimZ = grid
            config.numAttrs = int(behind_fused and self._overlaps)
            checked(bindings.cuLaunchKernelEx(config, function, arguments, 0))
            behind_fused = True
