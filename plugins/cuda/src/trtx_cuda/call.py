"""One call: what the caller gave and wants, and where each tensor is."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx import Array, TrtxError
from trtx.tooling import show_shape
from trtx_cuda.arrays import DeviceArray
from trtx_cuda.backlog import Verdict
from trtx_cuda.batches import Padded
from trtx_cuda.foreign import adopt
from trtx_cuda.loaded import Loaded
from trtx_cuda.report import Report
from trtx_cuda.streams import CallerStream
from trtx_cuda.transfer import Copy


class Call:
    """A tensor is in `arrays` on the host, at `addresses` on the GPU, or both."""

    # What a call from NumPy to NumPy has none of, and so does not pay for.
    targets: Mapping[str, DeviceArray] = {}
    """The arrays of `out` that are on the GPU."""
    gpu_outputs: Sequence[str] = ()
    aliased: Sequence[str] = ()
    """The outputs whose targets overlap an input or another target."""
    verdicts: Sequence[Verdict] = ()
    """The earlier calls that its inputs came from, and that may have failed."""
    padded: Sequence[Padded] = ()
    """The engines that ran at a larger batch size than its own."""
    arriving: tuple[Report, memoryview] | None = None
    """A report that is on its way to the host, and where its words will be."""
    unread: tuple[Report, int] | None = None
    """A report that the host will not wait for, and its address."""
    waits = True
    """Whether the host waits for the GPU before the call returns."""
    is_idle = False
    """Whether the host has waited, and has queued nothing since."""
    has_spoilt_inputs = False
    """Whether outputs may have been written over them, so that it cannot be made again."""
    met_new_shape = False
    has_counts = False
    """Whether the data has decided some of its sizes so far."""

    def __init__(
        self, loaded: Loaded, inputs: Mapping[str, Any], profile: int, stream: Any, out: Mapping[str, Any]
    ) -> None:
        self._loaded, self.profile, self.out = loaded, profile, out
        self._given = inputs, stream
        self.stream = None if stream is None else CallerStream(stream)
        self.arrays: dict[str, Array] = {**loaded.program.constants}
        self.shapes: dict[str, tuple[int, ...]] = {**loaded.constant_shapes}
        self.addresses: dict[str, int] = {**loaded.constant_addresses}
        self.gpu_inputs: dict[str, DeviceArray] = {}
        self.owners: dict[object, Any] = {}
        """What keeps memory alive for this call: by name, the lease that an output was written to."""
        for name, array in inputs.items():
            self.shapes[name] = array.shape
            if isinstance(array, DeviceArray):
                self.gpu_inputs[name] = array
            else:
                self.arrays[name] = array
        if out or self.gpu_inputs:
            self._direct_outputs(stream)

    def anew(self) -> "Call":
        """The same call, of which nothing has been done."""
        inputs, stream = self._given
        return Call(self._loaded, inputs, self.profile, stream, self.out)

    def _direct_outputs(self, stream: Any) -> None:
        loaded, program, inputs = self._loaded, self._loaded.program, self.gpu_inputs.values()
        self.targets = targets = {}
        for name, array in self.out.items():
            if not isinstance(array, np.ndarray):
                if (target := adopt(loaded.gpu, array, stream)) is None:
                    raise TrtxError(f"out[{name!r}] must be a NumPy array, or an array on the GPU.")
                if not target.writable:
                    raise TrtxError(f"out[{name!r}] is read-only. Give an array that can be written to.")
                targets[name] = target
        outputs = dict.fromkeys(program.outputs)
        self.gpu_outputs = [name for name in outputs if name in targets or (inputs and name not in self.out)]
        self.aliased = [
            name
            for name, target in targets.items()
            if any(map(target.overlaps, [*inputs, *(one for other, one in targets.items() if other != name)]))
        ]
        self.verdicts = list({one: 0 for array in inputs for one in array.verdicts if not one.passed})
        # An input that is also a target may be overwritten only once the call is known to have passed its checks.
        risks_inputs = self.aliased and (loaded.status_words or self.verdicts)
        # Host memory is the caller's again once the call returns, so a copy from it or to it is waited for.
        # The key of random ops is not the caller's, and the driver takes its few bytes at once.
        from_host = len(program.inputs) - len(inputs) - program.is_random
        uploads = program.fallbacks or from_host or program.constants.keys() & outputs
        self.waits = bool(self.stream is None or uploads or len(self.gpu_outputs) < len(outputs) or risks_inputs)

    @property
    def gpu_arrays(self) -> list[DeviceArray]:
        """Those that the caller gave."""
        return [*self.gpu_inputs.values(), *self.targets.values()]

    def dtype(self, name: str) -> np.dtype[Any]:
        dtypes = self._loaded.program.dtypes
        return dtypes[name] if name in dtypes else self.arrays[name].dtype

    def nbytes(self, name: str) -> int:
        return math.prod(self.shapes[name]) * self.dtype(name).itemsize

    def copy(self, name: str, address: int) -> Copy:
        return Copy(name, address, self.nbytes(name), self.shapes[name], self.dtype(name))

    def is_wanted_on_host(self, name: str) -> bool:
        loaded = self._loaded
        return name in loaded.read_on_host or (name in loaded.program.outputs and name not in self.gpu_outputs)


def check_target(name: str, target: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if (target.shape, target.dtype) != (shape, dtype):
        raise TrtxError(
            f"Output {name!r} is {dtype.name} {show_shape(shape)}, but the array given for it in out= is "
            f"{target.dtype.name} {show_shape(target.shape)}."
        )
