"""Regions of a graph as generated kernels. The core neither compiles nor runs them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from trtx._ir.graph import Graph, Op
from trtx._ir.types import Array, Shape

if TYPE_CHECKING:
    from trtx._ir.catalog import Catalog


class Address(NamedTuple):
    """So many bytes into a tensor, or into the region's own "weights", "scratch" or "status", if `own`."""

    name: str
    offset: int = 0
    own: bool = False


@dataclass(frozen=True)
class FusedLaunch:
    """One launch of the `extern "C"` function `kernel`, whose source needs no header of CUDA's.

    It may start before the launch in front of it has ended, where the GPU can do that. So the kernel itself waits for
    that launch, with `griddepcontrol.wait`.

    Attributes:
        title: What it does, in a few words.
        ops: The loaded ops that it computes, as `str(op)`.
    """

    source: str
    grid: tuple[int, int, int]
    threads: int
    shared: int
    args: Sequence[Address | np.generic]
    title: str = ""
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class BoundFusion:
    """A region at one set of shapes. Its launches clear its status word. Scratch memory may hold anything at first."""

    outputs: Mapping[str, Shape]
    scratch_bytes: int
    launches: Sequence[FusedLaunch]


@dataclass(frozen=True, eq=False)
class Fusion:
    """A region, and how to compute it.

    Attributes:
        ops: Those that it replaces. Ops that only gave them sizes are dropped too.
        inputs: The tensors that it reads or measures. It holds the weights itself.
        outputs: Those of the ops' results that are needed elsewhere, each in the type that the graph gives it.
        plan: The fuser's own, and such that JSON can hold it.
        weights: Bytes for the kernels to read.
        watched: A kernel that meets a value which is not finite writes the number of one of these, from 1, into the
            int32 status word. The value arose in that op, or before it. Every element of an input that a result
            depends on is checked so.
        checks: The messages of other faults, which are numbered after those.
    """

    ops: Sequence[Op]
    inputs: Sequence[str]
    outputs: Sequence[str]
    plan: Any
    weights: Array
    watched: Sequence[Op]
    checks: Sequence[str] = ()


@dataclass(frozen=True)
class Chip:
    """The GPU that kernels are written for. `shared_bytes` is the most that one block can have."""

    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int


class Stopwatch(Protocol):
    """Times kernels on the GPU that they are meant for."""

    @property
    def chip(self) -> Chip: ...

    def seconds(self, launches: Sequence[FusedLaunch], nbytes: int) -> list[float]:
        """The time of each when it follows itself, or infinity if it cannot run. All are compiled at once.

        Each name in their addresses stands for a block of `nbytes` or more, filled with small numbers in fp16.
        """


@dataclass(frozen=True, eq=False)
class Fuser:
    """Writes kernels for regions of a graph in fp16.

    Attributes:
        name: Built programs find it by this.
        finds: `(graph, catalog)` says quickly whether the graph after the `precision` pass has a region.
        fuse: `(graph, catalog, stopwatch, spared)` gives the regions. They share no op, make no cycle, and hold none
            of the `spared` ops, which TensorRT's layers compute faster. Without a stopwatch it guesses how to tile.
        bind: `(plan, shapes)` gives the launches at the shapes of the region's inputs. It raises `ValueError` for
            sizes that its ops do not take, and `Unsupported` for valid ones that the kernels do not.
        sources: `(plan)` gives every source that `bind` can, so that no call waits for the compiler.
        for_loops: Whether it is asked only about what runs in each turn of a loop, and there before the others.
    """

    name: str
    finds: Callable[[Graph, "Catalog"], bool]
    fuse: Callable[[Graph, "Catalog", Stopwatch | None, Collection[Op]], Sequence[Fusion]]
    bind: Callable[[Any, Mapping[str, Shape]], BoundFusion]
    sources: Callable[[Any], Sequence[str]]
    for_loops: bool = False
