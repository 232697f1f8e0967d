"""What a program loads onto a GPU once, for all its calls to share: engines, kernels and weights."""

import threading
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import NamedTuple

from trtx.ext import Catalog, ControlStep, EngineStep, FusedStep, HostStep, KernelStep, KernelStore, Program
from trtx_cuda import moves
from trtx_cuda.driver import Gpu
from trtx_cuda.engine import Engine, Shapes
from trtx_cuda.fused import FusedRunner
from trtx_cuda.kernel import KernelRunner
from trtx_cuda.liveness import assign_slots
from trtx_cuda.memory import Block, upload_constant
from trtx_cuda.modules import Modules, compile_all


class Stretch(NamedTuple):
    """The steps on the device from one of them up to the next host op."""

    end: int
    sizes: Callable[[Shapes], Hashable]
    """Picks the shapes of what they read from before."""


class Loaded:
    """Every method needs the GPU to be current."""

    def __init__(self, gpu: Gpu, program: Program, registry: Catalog, outer: "Loaded | None" = None) -> None:
        self.gpu, self.program, self.registry = gpu, program, registry
        self.engines: dict[int, Engine] = {}
        self.kernels: dict[int, KernelRunner | FusedRunner] = {}
        self.modules: Modules = outer.modules if outer else Modules(gpu)
        self._outer = outer
        controls = {index: step for index, step in enumerate(program.steps) if isinstance(step, ControlStep)}
        self.bodies = {at: [Loaded(gpu, one.program, registry, self) for one in controls[at].bodies] for at in controls}
        """By the place of each loop or branch."""
        self.has_loops = bool(program.loops)
        self._constants: dict[str, Block] = {}
        self.constant_addresses: dict[str, int] = {}
        self.constant_shapes = {name: value.shape for name, value in program.constants.items()}
        self.slots = assign_slots(program)
        self.stretches = _stretches(program)
        on_device = [step for step in program.steps if not isinstance(step, HostStep)]
        self.status_words: int = sum(isinstance(step, ControlStep) or bool(step.status) for step in on_device)
        self.status_words += sum(body.status_words for bodies in self.bodies.values() for body in bodies)
        written = {name for step in on_device for name in step.outputs}
        self.borrowed_outputs = [name for name in program.outputs if name not in written]
        """Those that may be, or be views of, an input or a constant."""
        self.read_on_host = {name for step in program.steps if isinstance(step, HostStep) for name in step.inputs}
        self.shapes_met: set[Hashable] = set()
        """By any lane. TensorRT keeps little more for a shape that a further lane meets."""
        self.has_backlog = False
        """Whether any call has returned without waiting for the GPU."""
        self.overflowed = threading.Event()
        """Set once such a call is known to have left the range of fp16."""

    def load(self, store: KernelStore, lent: bytes) -> None:
        program, fusers = self.program, self.registry.fusers
        if self._outer:
            self._upload(program.outputs)
        else:
            sources = [source for step in program.fused for source in fusers[step.fuser].sources(step.plan)]
            self.modules.load(compile_all(self.gpu, sources + [moves.SOURCE] * bool(self.bodies), store))
        for index, step in enumerate(program.steps):
            if isinstance(step, EngineStep):
                self.engines[index] = Engine(step, store, self.gpu, lent)
            elif isinstance(step, KernelStep):
                self.kernels[index] = KernelRunner(step, program, self.registry, store, self.gpu)
            elif isinstance(step, FusedStep):
                self.kernels[index] = FusedRunner(step, fusers[step.fuser], self.modules)
            for body in self.bodies.get(index, ()):
                body.load(store, lent)
            if index in self.kernels or index in self.bodies:
                self._upload(step.inputs)

    def _upload(self, names: Sequence[str]) -> None:
        for name in (self.program.constants.keys() & names) - self._constants.keys():
            value = self.program.constants[name].astype(self.program.dtypes[name], copy=False)
            self._constants[name] = upload_constant(self.gpu, value)
            self.constant_addresses[name] = self._constants[name].address

    def with_bodies(self) -> list["Loaded"]:
        return [self, *(one for bodies in self.bodies.values() for body in bodies for one in body.with_bodies())]

    @property
    def all_engines(self) -> list[Engine]:
        return [engine for one in self.with_bodies() for engine in one.engines.values()]

    @property
    def nbytes(self) -> int:
        plans = sum(len(step.plan) for step in self.program.engines)
        weights = sum(step.weights.nbytes for step in self.program.fused)
        return plans + weights + sum(block.nbytes for one in self.with_bodies() for block in one._constants.values())

    def forget_shapes(self) -> None:
        """After every lane has."""
        for one in self.with_bodies():
            one.shapes_met.clear()
        for engine in self.all_engines:
            if engine.dynamic:
                engine.forget_shapes()

    def flush(self) -> None:
        for engine in self.all_engines:
            engine.flush()

    def close(self) -> None:
        for bodies in self.bodies.values():
            for body in bodies:
                body.close()
        for engine in self.engines.values():
            engine.close()
        for kernel in self.kernels.values():
            kernel.close()
        self.modules.close()
        self.engines.clear()
        self.kernels.clear()
        self._constants.clear()


def _stretches(program: Program) -> dict[int, Stretch]:
    stretches, end, reads = {}, len(program.steps), set[str]()
    for index, step in reversed(list(enumerate(program.steps))):
        if isinstance(step, HostStep):
            end, reads = index, set()
        else:
            reads = (reads - set(step.outputs)) | set(step.inputs)
            stretches[index] = Stretch(end, itemgetter(*reads) if reads else lambda shapes: ())
    return stretches
