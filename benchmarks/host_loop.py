"""The peer for a model whose loop TensorRT cannot build from ONNX: trtx's own engines, driven by hand.

A turn is one CUDA graph, which ends in one kernel that moves the state. The host then reads whether to go on.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from peer import Peer, time_on

from trtx import Array
from trtx.ext import EngineStep, tf32_override
from trtx.tooling import read_built

_THREADS, _WORD = 1024, 4


class HostLoop:
    """For a program of engines and one loop, at one shape. A call returns pinned buffers, which the next overwrites."""

    way = "a graph for each turn"

    def __init__(self, stem: Path) -> None:
        program = read_built(stem.with_suffix(".trtx")).program
        assert program is not None
        self.program, (self._loop,) = program, program.loops
        self._files = {step: stem.with_suffix(f".kernels{number}") for number, step in enumerate(program.engines)}
        with tf32_override():
            self._engines = {
                step: Peer(step.plan, file.read_bytes() if file.exists() else b"") for step, file in self._files.items()
            }
        first = self._engines[program.engines[0]]
        self._stream, self._blocks = first.stream, list[Any]()
        self._addresses: dict[str, int] = {}
        self._host: dict[str, Array] = {}
        self._goes_on = cuda.pagelocked_zeros(1, np.uint8)
        self._connect()
        at, steps = program.steps.index(self._loop), program.steps
        self._start = first.graph("start", partial(self._enqueue, steps[:at], self._enter))
        self._turn = first.graph("turn", partial(self._enqueue, self._loop.bodies[0].program.steps, self._advancer()))
        self._end = first.graph("end", partial(self._enqueue, steps[at + 1 :]))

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

    def save_kernels(self) -> None:
        for step, file in self._files.items():
            file.write_bytes(bytes(self._engines[step].kernels.serialize()))

    def _run(self) -> None:
        self._start()
        self._goes_on[0] = True
        while self._goes_on[0]:
            self._turn()
            self._stream.synchronize()
        self._end()

    def _enqueue(self, steps: Sequence[Any], then: Callable[[], object] = list) -> None:
        for step in steps:
            assert isinstance(step, EngineStep)
            self._engines[step].enqueue()
        then()

    def _connect(self) -> None:
        """Each engine reads a value where it is made, so that only the state is ever copied."""
        loop, host, at = self._loop, self._host, self._addresses
        for step, engine in self._engines.items():
            engine.stream = self._stream
            host |= engine.select(())
            at |= {
                name: address for name, address in engine.addresses.items() if name in step.outputs or name not in at
            }
        for name, value in self.program.constants.items():
            host[name], at[name] = value, self._kept(cuda.to_device(np.ascontiguousarray(value)))
        for first, parameter, last in zip(loop.operands, loop.bodies[0].parameters, loop.outputs, strict=True):
            host[last] = cuda.pagelocked_empty(host[first].shape, host[first].dtype)
            at[parameter] = at[last] = self._kept(cuda.mem_alloc(host[first].nbytes))
        for engine in self._engines.values():
            for name in engine.inputs:
                engine.context.set_tensor_address(name, at[name])

    def _kept(self, block: Any) -> int:
        self._blocks.append(block)
        return int(block)

    def _enter(self) -> None:
        for first, state in zip(self._loop.operands, self._loop.outputs, strict=True):
            at = self._addresses
            cuda.memcpy_dtod_async(at[state], at[first], self._host[first].nbytes, self._stream)

    def _advancer(self) -> Callable[[], object]:
        """The state is made of whole words, and each turn writes one row of a buffer."""
        from trtx_cuda.nvrtc import compile_source

        loop, at = self._loop, self._addresses
        (go_on, *results), rows = loop.bodies[0].results, {row.place: row for row in loop.rows}
        lines = [f"const int row{place} = *(int*){at[row.start]}ull;" for place, row in rows.items()]
        lines.append("__syncthreads();")
        for place, (result, state) in enumerate(zip(results, loop.outputs, strict=True)):
            index, whole = "at", self._host[state]
            if place in rows:
                run, length = whole.strides[rows[place].axis] // _WORD, whole.shape[rows[place].axis]
                index = f"(at / {run} * {length} + row{place}) * {run} + at % {run}"
            first = f"(threadIdx.x + {_THREADS - 64 * place}) % {_THREADS}"  # so that the copies run side by side
            each = f"for (int at = {first}; at < {self._host[result].nbytes // _WORD}; at += {_THREADS})"
            lines.append(f"{each} ((int*){at[state]}ull)[{index}] = ((int*){at[result]}ull)[at];")
        flag = self._goes_on.ctypes.data
        lines.append(f"if (threadIdx.x == {_THREADS - 1}) *(bool*){flag}ull = *(bool*){at[go_on]}ull;")
        source = "__global__ void advance() {\n" + "\n".join(lines) + "\n}"
        cubin, (symbol,) = compile_source(source, ["advance"], cuda.Context.get_device().compute_capability())
        self._module = cuda.module_from_buffer(cubin)  # the graph that launches the kernel does not keep it loaded
        kernel = self._module.get_function(symbol)
        return partial(kernel, grid=(1, 1, 1), block=(_THREADS, 1, 1), stream=self._stream)
