"""What every pass is given beside the graph."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

from trtx._ir.catalog import Catalog
from trtx._ir.fusion import Fuser, Stopwatch
from trtx._ir.graph import Op
from trtx._ir.sizes import Symbols
from trtx._ir.value import Value
from trtx._passes.guesses import Guesses
from trtx._program.settings import Settings


@dataclass
class Context:
    """The same for all passes over one graph.

    Attributes:
        checked: Whether engines may have a status word, which a bare plan has no binding for.
        declined: Why rewrites did not apply, by the rewrite's name and the op.
        proven: The results of ops' layers, by all that decides them, since a model repeats its ops many times.
        fusers: Those that the `fuse` pass asks, with the `stopwatch`. By default none.
        spared: The loaded ops that are not to be fused, as `str(op)`.
        holders: The loops and branches that the graph lies in, from the outermost on.
    """

    settings: Settings
    catalog: Catalog
    checked: bool = True
    declined: dict[tuple[str, str], str] = field(default_factory=dict)
    proven: dict[object, list[Value | None]] = field(default_factory=dict)
    fusers: Sequence[Fuser] = ()
    stopwatch: Stopwatch | None = None
    spared: frozenset[str] = frozenset()
    guesses: Guesses = field(default_factory=Guesses)
    holders: tuple[Op, ...] = ()
    symbols: Symbols = field(init=False)

    def __post_init__(self) -> None:
        self.symbols = Symbols(len(self.settings.profiles))

    def inside(self, holder: Op) -> "Context":
        """For the regions of a loop or a branch."""
        inner = copy(self)
        inner.holders = (*self.holders, holder)
        return inner
