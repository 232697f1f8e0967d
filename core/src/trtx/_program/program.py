"""A compiled graph: the steps that a device runs in order."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from trtx._errors import TrtxError
from trtx._ir.control import Row
from trtx._ir.graph import Op
from trtx._ir.random import KEY, key_of
from trtx._ir.types import Array, DType, Shape, show_shape
from trtx._program.settings import Profile

if TYPE_CHECKING:
    from trtx._net.network import Network


class UnexpectedShape(TrtxError):
    """An inner tensor, whose sizes could not be proven, has left the range that was built for."""


def _check_shapes(ranges: Profile, shapes: Mapping[str, Shape]) -> None:
    for name, range_ in ranges.items():
        if not range_.holds(shapes[name]):
            raise UnexpectedShape(f"The inner tensor {name!r} has the shape {show_shape(shapes[name])}, not {range_}.")


class Overflow(TrtxError):
    """A value left the range of fp16 during a call, so the call's outputs must not be used."""

    earlier = False
    """Whether that was an earlier call, which did not wait for the device, and not the one that raises this."""


@dataclass(frozen=True)
class Check:
    """A fault that a step looks for on the device. The message names the op."""

    message: str
    overflow: bool = False


@dataclass(frozen=True)
class Status:
    """One int32 that a step writes under `name`, beside its outputs: 0, or the number of a failed check, from 1."""

    name: str
    checks: tuple[Check, ...]


def raise_faults(words: Iterable[tuple[Status, int]]) -> None:
    """Raise for the status words of a call's steps, given in order. An overflow wins, as it can cause the others."""
    failed = [status.checks[word - 1] for status, word in words if word > 0]
    for check in failed:
        if check.overflow:
            raise Overflow(check.message)
    if failed:
        raise TrtxError(failed[0].message)


@dataclass(frozen=True, eq=False)
class EngineStep:
    """One TensorRT engine. Its bindings are named as in `inputs` and `outputs`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    profiles: tuple[Profile, ...]
    ops: tuple[str, ...]
    """The loaded ops that it computes, as `str(op)`."""
    layers: Mapping[str, tuple[str, ...]]
    """For each layer's name, the loaded ops that it stands for."""
    requirements: tuple[str, ...]
    """The messages of `net.require`, each of which names its op."""
    plan: bytes = field(default=b"", repr=False)
    network: "Network | None" = None
    """The definition that the plan was compiled from. Only a simulated device is sure to be given it."""
    status: Status | None = None
    """A further output binding, of shape [1]."""
    may_pad: bool = False
    """Whether only its batch varies, along first axes, and a padded batch gives the same for the samples in it."""
    sized_by_data: bool = False
    """Whether the data decides sizes of its inputs. Its ranges then go far beyond what any call needs memory for."""

    def check(self, profile: int, shapes: Mapping[str, Shape]) -> None:
        """To be called with the inputs' shapes before the engine runs. Let its error pass."""
        _check_shapes(self.profiles[profile], shapes)


@dataclass(frozen=True, eq=False)
class OpStep:
    """One op outside the engines. `outputs` are those of its tensors that are needed."""

    op: Op
    outputs: tuple[str, ...]
    ops: tuple[str, ...]
    """The loaded ops that it computes, as `str(op)`."""
    guards: tuple[Profile, ...] = field(default=(), kw_only=True)
    """For each profile, the ranges that later steps take for granted of its outputs."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.op.reads))

    def check(self, profile: int, shapes: Mapping[str, Shape]) -> None:
        """To be called with the outputs' true shapes before they are read. Let its error pass."""
        if self.guards:
            _check_shapes(self.guards[profile], shapes)


@dataclass(frozen=True, eq=False)
class KernelStep(OpStep):
    """An op that runs as its CUDA kernel."""

    status: Status | None = None


@dataclass(frozen=True, eq=False)
class HostStep(OpStep):
    """An op that fell back to its NumPy reference."""

    reason: str


@dataclass(frozen=True, eq=False)
class FusedStep:
    """A region that runs as the kernels of the fuser with this name. `plan` and `weights` are those of its `Fusion`."""

    fuser: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[str, ...]
    """The loaded ops that it computes, as `str(op)`."""
    plan: Any = field(repr=False)
    weights: Array = field(repr=False)
    status: Status

    def __str__(self) -> str:
        more = f" to {self.ops[-1]}" if len(self.ops) > 1 else ""
        return f"The fused region of {self.ops[0]}{more}"


@dataclass(frozen=True, eq=False)
class Body:
    """A region as a program of its own. Its inputs are its `parameters`, and outer tensors under their own names."""

    program: "Program"
    parameters: tuple[str, ...]
    results: tuple[str, ...]

    @property
    def captures(self) -> tuple[str, ...]:
        return tuple(name for name in self.program.inputs if name not in self.parameters)


@dataclass(frozen=True, eq=False)
class ControlStep:
    """A step that runs other programs. `trtx.ext.repeat` and `takes_then` say what each kind computes.

    Attributes:
        operands: A loop's first state, or a branch's condition.
        ops: The loaded op that it stands for, as `str(op)`.
        guards: For each profile, the ranges that later steps take for granted of its outputs.
    """

    operands: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[str, ...]
    bodies: tuple[Body, ...]
    guards: tuple[Profile, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.operands, *(name for body in self.bodies for name in body.captures)]))

    def check(self, profile: int, shapes: Mapping[str, Shape]) -> None:
        """To be called with the outputs' shapes before they are read. Let its error pass."""
        _check_shapes(self.guards[profile], shapes)


@dataclass(frozen=True, eq=False)
class LoopStep(ControlStep):
    rows: tuple[Row, ...]


@dataclass(frozen=True, eq=False)
class BranchStep(ControlStep):
    axis: int | None


Step = EngineStep | KernelStep | FusedStep | HostStep | LoopStep | BranchStep


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """An output may also be an input or a constant."""
    steps: tuple[Step, ...]
    constants: Mapping[str, Array]
    """Those that kernels and host ops read, and those that are outputs. Engines hold their own."""
    dtypes: Mapping[str, DType]
    """The type in which each tensor is stored between steps. It is missing where only a host op's run can tell."""
    tf32_override: str | None = None
    """NVIDIA_TF32_OVERRIDE when the plans were built. They load only under the same value."""
    unfused: tuple[int, int] | None = None
    """If it has fused regions, how many engines and kernels it would have without them."""

    @property
    def is_random(self) -> bool:
        """Whether its last input is the key of random ops."""
        return KEY in self.inputs

    def seeded(self, inputs: Mapping[str, Any], seed: int | None) -> Mapping[str, Any]:
        """What an executable takes: the graph's inputs and, for random ops, the key. With no seed that is new."""
        return {**inputs, KEY: key_of(seed)} if self.is_random else inputs

    @property
    def engines(self) -> list[EngineStep]:
        return self._of(EngineStep)

    @property
    def kernels(self) -> list[KernelStep]:
        return self._of(KernelStep)

    @property
    def fused(self) -> list[FusedStep]:
        return self._of(FusedStep)

    @property
    def fallbacks(self) -> list[HostStep]:
        return self._of(HostStep)

    @property
    def loops(self) -> list[LoopStep]:
        return self._of(LoopStep)

    @property
    def branches(self) -> list[BranchStep]:
        return self._of(BranchStep)

    def all_steps(self) -> Iterator[Step]:
        """Its steps, each followed by those of its bodies. The lists by kind hold these too."""
        for step in self.steps:
            yield step
            for body in step.bodies if isinstance(step, ControlStep) else ():
                yield from body.program.all_steps()

    def with_engines(self, change: Callable[[EngineStep], EngineStep]) -> "Program":
        """With each engine changed, in the order of `engines`."""

        def changed(step: Step) -> Step:
            if isinstance(step, ControlStep):
                bodies = tuple(replace(body, program=body.program.with_engines(change)) for body in step.bodies)
                return replace(step, bodies=bodies)
            return change(step) if isinstance(step, EngineStep) else step

        return replace(self, steps=tuple(map(changed, self.steps)))

    def _of(self, kind: type) -> list[Any]:
        return [step for step in self.all_steps() if isinstance(step, kind)]
