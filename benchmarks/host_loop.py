"""The peer for a model whose loop TensorRT cannot build from ONNX: trtx's own engines, driven by hand.

A turn is one CUDA graph, which ends in one kernel that moves the state. The host then reads whether to go on.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from isolation import Figures
from peer import Peer, time_on, use_gpu
from recipes import peer_stem
from workloads import RECIPES, read_arrays, write_arrays

import trtx
from trtx import Array
from trtx.ext import EngineStep, LoopStep, Program, tf32_override
from trtx.tooling import read_built
from trtx_cuda.nvrtc import compile_source

_THREADS = 1024


def build_host_loop(folder: Path, work: Path, name: str, inputs_file: Path) -> Figures:
    """Saves the engines, their kernels and last their outputs, as `build_peer` does."""
    stem, inputs = peer_stem(work, name, RECIPES[0].name), read_arrays(inputs_file)
    shapes = {key: array.shape for key, array in inputs.items()}
    with trtx.compile(folder, precision="fp16", shapes=shapes, kernels="never", cache=False) as model:
        model.save(stem.with_suffix(".trtx"))
    use_gpu()
    loop = HostLoop(stem)
    outputs = dict(zip(loop.program.outputs, loop(inputs), strict=True))
    for number, engine in enumerate(loop.engines.values()):
        stem.with_suffix(f".kernels{number}").write_bytes(bytes(engine.kernels.serialize()))
    write_arrays(stem.with_suffix(".npz"), outputs)
    return {}


class HostLoop:
    """For a program of engines and one loop, at one shape. A call returns pinned buffers, which the next overwrites."""

    way = "the same engines, with a graph for each turn and the condition read by the host"

    def __init__(self, stem: Path) -> None:
        program = read_built(stem.with_suffix(".trtx")).program
        assert program is not None
        self.program, (self._loop,) = program, program.loops
        with tf32_override():
            stored = (stem.with_suffix(f".kernels{number}") for number in range(len(program.engines)))
            kernels = (file.read_bytes() if file.exists() else b"" for file in stored)
            self.engines = {step: Peer(step.plan, own) for step, own in zip(program.engines, kernels, strict=True)}
        self._first = next(iter(self.engines.values()))
        self._stream, self._blocks = self._first.stream, list[Any]()
        self._addresses: dict[str, int] = {}
        self._host: dict[str, Array] = {}
        self._goes_on = cuda.pagelocked_zeros(1, np.uint8)
        for step, engine in self.engines.items():
            engine.stream = self._stream
            self._host |= engine.select(())
            self._addresses |= {
                name: engine.addresses[name] for name in (*step.outputs, *program.inputs) if name in engine.addresses
            }
        self._place_state(program, self._loop)
        for engine in self.engines.values():
            for name in engine.inputs:
                engine.context.set_tensor_address(name, self._addresses[name])
        self._advance = self._advancing_kernel(self._loop)
        at, (body,) = program.steps.index(self._loop), self._loop.bodies
        before, turn, after = (
            partial(self._enqueue, part) for part in (program.steps[:at], body.program.steps, program.steps[at + 1 :])
        )
        self._start = self._first.graph("start", lambda: (before(), self._enter())[-1])
        self._turn = self._first.graph("turn", lambda: (turn(), self._advance())[-1])
        self._end = self._first.graph("end", after)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        for name, array in inputs.items():
            cuda.memcpy_htod_async(self._addresses[name], array, self._stream)
        self._run()
        for name in self.program.outputs:
            cuda.memcpy_dtoh_async(self._host[name], self._addresses[name], self._stream)
        self._stream.synchronize()
        return [self._host[name] for name in self.program.outputs]

    def device_seconds(self, repeats: int) -> list[float]:
        return time_on(self._stream, self._run, repeats)

    def _run(self) -> None:
        self._start()
        self._goes_on[0] = True
        while self._goes_on[0]:
            self._turn()
            self._stream.synchronize()
        self._end()

    def _enqueue(self, steps: Sequence[Any]) -> None:
        for step in steps:
            assert isinstance(step, EngineStep)
            self.engines[step].enqueue()

    def _enter(self) -> None:
        for first, state in zip(self._loop.operands, self._loop.outputs, strict=True):
            cuda.memcpy_dtod_async(
                self._addresses[state], self._addresses[first], self._host[first].nbytes, self._stream
            )

    def _place_state(self, program: Program, loop: LoopStep) -> None:
        for name, value in program.constants.items():
            self._blocks.append(cuda.to_device(np.ascontiguousarray(value)))
            self._host[name], self._addresses[name] = value, int(self._blocks[-1])
        for first, parameter, last in zip(loop.operands, loop.bodies[0].parameters, loop.outputs, strict=True):
            self._blocks.append(cuda.mem_alloc(self._host[first].nbytes))
            self._host[last] = cuda.pagelocked_empty(self._host[first].shape, self._host[first].dtype)
            self._addresses[parameter] = self._addresses[last] = int(self._blocks[-1])

    def _advancing_kernel(self, loop: LoopStep) -> Any:
        """The state is of 4-byte words, and each turn writes one row of a buffer."""
        go_on, *results = loop.bodies[0].results
        rows, at = {row.place: row for row in loop.rows}, self._addresses
        lines = [f"const int row{place} = *(int*){at[row.start]}ull;" for place, row in rows.items()]
        lines.append("__syncthreads();")
        for place, (result, state) in enumerate(zip(results, loop.outputs, strict=True)):
            index, whole = "at", self._host[state]
            if place in rows:
                run, length = whole.strides[rows[place].axis] // 4, whole.shape[rows[place].axis]
                index = f"(at / {run} * {length} + row{place}) * {run} + at % {run}"
            first = f"(threadIdx.x + {_THREADS - 64 * place}) % {_THREADS}"
            each = f"for (int at = {first}; at < {self._host[result].nbytes // 4}; at += {_THREADS})"
            lines.append(f"{each} ((int*){at[state]}ull)[{index}] = ((int*){at[result]}ull)[at];")
        lines.append(
            f"if (threadIdx.x == {_THREADS - 1}) *(bool*){self._goes_on.ctypes.data}ull = *(bool*){at[go_on]}ull;"
        )
        source = "__global__ void advance() {\n" + "\n".join(lines) + "\n}"
        cubin, (symbol,) = compile_source(source, ["advance"], cuda.Context.get_device().compute_capability())
        kernel = cuda.module_from_buffer(cubin).get_function(symbol)
        return partial(kernel, grid=(1, 1, 1), block=(_THREADS, 1, 1), stream=self._stream)
