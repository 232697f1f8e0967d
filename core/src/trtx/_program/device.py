"""What a device plugin implements."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from trtx._ir.catalog import Catalog
from trtx._ir.fusion import Stopwatch
from trtx._program.program import Program


class Executable(Protocol):
    """A program that is ready to run. Calls may come from any thread, one at a time unless it is `Overlapping`."""

    @property
    def overflowed(self) -> bool:
        """Whether a call that did not wait for the device is known to have left the range of fp16."""

    def run(self, inputs: Mapping[str, Any], profile: int, *, stream: Any, out: Mapping[str, Any]) -> dict[str, Any]:
        """Inputs are checked already: contiguous NumPy arrays, or what `Device.adopt` gave, of the right types.

        The arrays of `out` that are NumPy's can be written to. The inputs outlast a failed check, even if `out`
        overlaps them. A call that does not wait for the device leaves its fault to a later `run`, or to `close`.
        """

    def settle(self) -> None:
        """Wait for the calls that did not, and raise for those whose fault nobody has been told."""

    def flush(self) -> None:
        """Put what has been compiled so far into the `KernelStore`."""

    def close(self) -> None: ...


@runtime_checkable
class Overlapping(Protocol):
    """If `overlaps` is true, threads may be in an executable's `run` and `settle` at once. A model limits them."""

    overlaps: bool


@runtime_checkable
class Measurable(Protocol):
    """An executable on real hardware. Each method repeats the last call, which must have taken NumPy arrays."""

    def device_seconds(self, repeats: int) -> list[float]:
        """The time of each repeat on the device, without the copies of inputs and outputs."""

    def attribute(self, repeats: int) -> list[tuple[str, tuple[str, ...], float]]:
        """Each kernel or host op that runs: its name, the loaded ops that it computes, and its mean seconds."""

    def memory_bytes(self) -> int:
        """The device memory held for weights, tensors and scratch."""


class KernelStore(Protocol):
    """Where a device keeps what it compiles at run time, under names that cover its source. A loss costs only time."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...


class Device(Protocol):
    @property
    def name(self) -> str:
        """The name of its kind."""

    @property
    def description(self) -> str:
        """The hardware, in words. Plans are reused only where this is the same."""

    @property
    def simulated(self) -> bool:
        """Whether it evaluates `EngineStep.network` and takes references for kernels."""

    def activate(self) -> Any:
        """A context manager inside which TensorRT builds for this device."""

    def adopt(self, array: Any, stream: Any) -> Any:
        """A view with `shape` and `dtype` of an array that is on this device already, or None for any other."""

    def load(self, program: Program, registry: Catalog, store: KernelStore) -> Executable: ...


@runtime_checkable
class HasTensorCores(Protocol):
    """A device on which TensorRT could run fp32 in TF32. trtx tries a product on it before the first model in fp32."""

    has_tensor_cores: bool


@runtime_checkable
class Racing(Executable, Measurable, Protocol):
    """An executable that can be timed against another, and compared with it."""

    def prepare_batch(self) -> None:
        """Wait until the last call's batch size runs as it is, and no longer padded to a larger one."""

    def specialise(self) -> None:
        """Do that, wait a while for what else is compiled in the background for the same shapes, and put it to use."""

    def load_similar(self, program: Program) -> "Racing":
        """Load a program that has many of this one's kernels, without compiling those again or storing any."""


@runtime_checkable
class Warming(Protocol):
    """An executable that has work to do for a shape even after its first call."""

    def warm(self, at_once: int) -> None:
        """Do that for so many calls like the last, which must have taken NumPy arrays and have had no padding."""


@runtime_checkable
class RunsFused(Device, Protocol):
    """A device that runs fused steps."""

    def load(self, program: Program, registry: Catalog, store: KernelStore) -> Racing: ...

    def stopwatch(self, quiet: Callable[[], AbstractContextManager[object]] = ...) -> AbstractContextManager[Stopwatch]:
        """It times inside `quiet()`, and compiles outside. A program loaded before it ends shares its machine code."""


@dataclass(frozen=True)
class Finding:
    """One line of `trtx doctor`. A lack has a `remedy`, as a rule a command."""

    subject: str
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class DeviceKind:
    """A kind of device. `open` takes an index, and raises `TrtxError` with the remedy if it cannot be used."""

    name: str
    open: Callable[[int], Device]
    simulated: bool = False
    count: Callable[[], int] = lambda: 1
    diagnose: Callable[[], Sequence[Finding]] = tuple
