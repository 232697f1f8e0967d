"""A compiled model."""

import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

from trtx._errors import TrtxError
from trtx._ir.types import Shape
from trtx._memory import raise_if_out_of_memory
from trtx._model.inputs import check_names, check_out, choose_profile, host_array, wrong_type
from trtx._model.recipe import Recipe
from trtx._program.builder import Progress
from trtx._program.program import OutsideDerivedRange, Program


class FallbackWarning(UserWarning):
    """Some ops run on the host, which is right but slow."""


class RebuildWarning(UserWarning):
    """Plans could not be used as they were, and were built again."""


class Model:
    """Made by `trtx.compile` and `trtx.open`. Threads may share one: their calls take turns.

    Attributes:
        graph: The graph as loaded, with its `inputs` and `outputs`.
        settings: What it was built with (provisional).
        device: Where it runs (provisional).
        program: Its engines, kernels and host ops (provisional).
    """

    def __init__(self, recipe: Recipe, program: Program, progress: Progress | None = None) -> None:
        self.graph, self.settings, self.device, self.program = recipe.graph, recipe.settings, recipe.device, program
        self._recipe = recipe
        self._seen: list[tuple[int, Mapping[str, Shape]]] = []
        self._chosen: tuple[list[Shape] | None, int] = None, 0
        self._lock = threading.RLock()
        _models.add(self)
        self._closed = False
        if progress:
            progress(f"Loading onto {self.device.description}")
        self.executable = self.device.load(program, recipe.registry, recipe.kernel_store())

    def run(
        self, inputs: Mapping[str, Any], *, stream: Any = None, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Compute the outputs, by name. No later call overwrites them.

        Args:
            inputs: NumPy arrays, or arrays on the GPU (`__cuda_array_interface__` or DLPack), which are not copied.
                If any is on the GPU, the outputs stay there too.
            stream: A CUDA stream, or its handle, to queue the work on. Outputs on the GPU are then not waited for.
            out: Arrays to write outputs into, by name.
        """
        declared = self.graph.inputs
        if not isinstance(inputs, dict) or inputs.keys() != declared.keys():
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
        if out is not None:
            check_out(out, self.graph.outputs)
        shapes = [array.shape for array in arrays.values()]
        with self._lock:
            if shapes != self._chosen[0]:
                self._chosen = shapes, choose_profile(self.settings.profiles, arrays)
            if self._closed:
                raise TrtxError("The model is closed. Compile or open it again.")
            while True:
                try:
                    return self.executable.run(arrays, self._chosen[1], stream=stream, out=out or {})
                except OutsideDerivedRange as outside:
                    self._widen(outside)
                except (MemoryError, TrtxError) as error:
                    raise_if_out_of_memory(error, "running a model", self.graph.weights.values())
                    raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.trtx` file, whole or not at all. It replaces no file of another kind."""
        with self._lock:
            self.executable.flush()
            self._recipe.save(path, self.program)

    def close(self) -> None:
        """Free the device's memory now, rather than when the model is collected."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self.executable.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _widen(self, outside: OutsideDerivedRange) -> None:
        """Inner ranges come from the corners of the inputs' ranges, which miss a size that is not monotonic in them."""
        shapes = (outside.profile, outside.shapes)
        ranks = {name: len(r.min) for step in self.program.engines for name, r in step.profiles[0].items()}
        if shapes in self._seen or any(len(shape) != ranks[name] for name, shape in outside.shapes.items()):
            raise outside
        warnings.warn(f"{outside} Building again with a wider one.", RebuildWarning, stacklevel=3)
        program = self._recipe.build(seen=[*self._seen, shapes])
        executable = self.device.load(program, self._recipe.registry, self._recipe.kernel_store())
        self.executable.close()
        self.program, self.executable = program, executable
        self._seen.append(shapes)


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock at a fork does not exist in the child, whose calls would wait for it for ever."""
    for model in _models:
        model._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
