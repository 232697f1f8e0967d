"""A compiled model."""

import os
import threading
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.random import keyed
from trtx._ir.types import Shape
from trtx._memory import needing_memory, raise_if_out_of_memory
from trtx._model.forks import give_locks
from trtx._model.inputs import check_names, check_out, choose_profile, host_array, wrong_type
from trtx._model.recipe import Obtained, Recipe
from trtx._model.submitted import Submitted, Workers
from trtx._model.true_fp32 import widest_precision
from trtx._passes.lower import on_host
from trtx._program.builder import Progress
from trtx._program.device import Executable, Overlapping
from trtx._program.program import Overflow, UnexpectedShape
from trtx._program.seats import Seats


class FallbackWarning(UserWarning):
    """Some ops run on the host, which is right but slow."""


class RebuildWarning(UserWarning):
    """Plans could not be used as they were, and were built again."""


class OverflowWarning(UserWarning):
    """A value left the range of fp16, so the call was answered in fp32."""


class ClosedModel(TrtxError):
    def __init__(self, message: str = "The model is closed. Compile or open it again.") -> None:
        super().__init__(message)


class Model:
    """Made by `trtx.compile` and `trtx.open`. Threads may share one, and it can be passed to a worker process.

    Attributes:
        graph: The graph as loaded, with its `inputs` and `outputs`.
        settings: What it was built with (provisional).
        concurrency: How many calls may run at once. Further ones wait.
        device: Where it runs (provisional).
        program: Its engines, kernels, fused regions and host ops (provisional).
    """

    def __init__(self, recipe: Recipe, obtained: Obtained, progress: Progress | None = None) -> None:
        self.graph, self.settings, self.device = recipe.graph, recipe.settings, recipe.device
        self.program, self._recipe = obtained.program, recipe
        self._in_fp32: Executable | None = None
        self._on_host: Executable | None = None
        self._chosen: tuple[list[Shape] | None, int] = None, 0
        self._closed = False
        self.executable = executable = recipe.load(obtained, progress)
        self.concurrency = recipe.concurrency if isinstance(executable, Overlapping) and executable.overlaps else 1
        give_locks(self, Model._make_locks)

    def _make_locks(self) -> None:
        self._seats, self._workers = Seats(range(self.concurrency)), Workers(self.concurrency)
        self._lock = threading.RLock()  # for the builds that calls may need

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        stream: Any = None,
        out: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """Compute the outputs, by name. No later call overwrites them.

        Args:
            inputs: NumPy arrays, or arrays on the GPU (`__cuda_array_interface__` or DLPack), which are not copied.
                If any is on the GPU, the outputs stay there too.
            stream: A CUDA stream, or its handle, to queue the work on. Outputs on the GPU are then not waited for.
            out: Arrays to write outputs into, by name.
            seed: Random ops draw the same numbers for the same seed. With none, they draw new ones at each call.
        """
        arrays, profile = self._checked(inputs, stream)
        if out is not None:
            check_out(out, self.graph.outputs)
        return self._seats.use(self._answer, (self.program.seeded(arrays, seed), profile, stream, out or {}))

    def submit(self, inputs: Mapping[str, Any], *, seed: int | None = None) -> Submitted:
        """Start a call on another thread. The `concurrent.futures.Future` of its outputs can also be awaited.

        The inputs are checked and copied before this returns, so the caller may change them at once. They must be on
        the host: `run` with `stream=` is the call that does not wait for arrays on the GPU.
        """
        if self._closed:
            raise ClosedModel
        arrays, profile = self._checked(inputs, None)
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise TrtxError(
                    f"Input {name!r} is on the GPU, where it could change before a submitted call reads it. "
                    "Call run with stream=, which does not wait either."
                )
        with needing_memory("copying the inputs of a submitted call"):
            copies = self.program.seeded({name: array.copy() for name, array in arrays.items()}, seed)
        return self._workers.submit(partial(self._seats.use, self._answer, (copies, profile, None, {})))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.trtx` file, whole or not at all. It replaces no file of another kind."""
        with self._seats.alone():
            self.executable.flush()
            self._recipe.save(path, self.program)

    def close(self) -> None:
        """Wait for the calls that are running or submitted, and free the device's memory."""
        self._seats.refuse_inside()
        self._workers.finish()
        with self._seats.alone():
            if not self._closed:
                self._closed = True
                with ExitStack() as closing:
                    for executable in filter(None, (self.executable, self._in_fp32, self._on_host)):
                        closing.callback(executable.close)

    def __reduce__(self) -> tuple[Any, ...]:
        from trtx._model.sent import SentModel, pack  # a subclass

        if self._closed:
            raise ClosedModel("A closed model cannot be sent to another process. Send it before it is closed.")
        return SentModel, (pack(self),)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked(self, inputs: Mapping[str, Any], stream: Any) -> tuple[dict[str, Any], int]:
        """The inputs as an executable takes them, and the profile that holds them."""
        declared = self.graph.inputs
        check_names(inputs, declared)
        arrays = {}
        for name, type_ in declared.items():
            adopted = self.device.adopt(inputs[name], stream)
            if adopted is not None and adopted.dtype != type_.dtype:
                raise wrong_type(name, adopted.dtype, type_.dtype)
            try:
                arrays[name] = host_array(name, inputs[name], type_.dtype) if adopted is None else adopted
            except MemoryError as error:
                raise_if_out_of_memory(error, f"converting the input {name!r}")
        shapes, chosen = [array.shape for array in arrays.values()], self._chosen
        if shapes != chosen[0]:
            chosen = self._chosen = shapes, choose_profile(self.settings.profiles, arrays)
        return arrays, chosen[1]

    def _answer(self, seat: int, call: tuple[Mapping[str, Any], int, Any, Mapping[str, Any]]) -> dict[str, Any]:
        arrays, profile, stream, out = call
        if self._closed:
            raise ClosedModel
        executable = self.executable
        try:
            # A call on the caller's stream cannot be repeated, so once one has overflowed, all take the safe build.
            if stream is not None and (self._in_fp32 or executable.overflowed):
                executable.settle()
                executable = self._wider("An earlier call left the range of fp16.")
            elif self._in_fp32:
                self._in_fp32.settle()
            while True:
                try:
                    return executable.run(arrays, profile, stream=stream, out=out)
                except Overflow as overflow:
                    if overflow.earlier:
                        raise
                    executable = self._wider(str(overflow))
                except UnexpectedShape as unexpected:
                    executable = self._hosted(str(unexpected))
        except (MemoryError, TrtxError) as error:
            raise_if_out_of_memory(error, "running a model", self.graph.weights.values())
            raise

    def _wider(self, cause: str) -> Executable:
        with self._lock:
            if not self._in_fp32:
                precision = widest_precision(self.device, self._recipe.registry)
                remedy = "`trtx build --data` keeps in fp32 only the ops that need it."
                message = f"{cause} Such calls are run again by a second build of the model in {precision}. {remedy}"
                warnings.warn(message, OverflowWarning, stacklevel=5)
                wider = replace(self._recipe, settings=replace(self.settings, precision=precision))
                self._in_fp32 = wider.load(wider.obtain())
            return self._in_fp32

    def _hosted(self, cause: str) -> Executable:
        with self._lock:
            if not self._on_host:
                warnings.warn(f"{cause} Such calls run on the host, which is slow.", FallbackWarning, stacklevel=5)
                graph = keyed(self.graph.with_outputs(self.graph.outputs), self._recipe.registry.converters)
                program = on_host(graph, "a shape was not the expected one")
                self._on_host = self.device.load(program, self._recipe.registry, self._recipe.kernel_store())
            return self._on_host
