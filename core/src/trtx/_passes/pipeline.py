"""Every pass, in order. Each takes a graph and gives a new one that computes the same."""

from collections.abc import Sequence
from functools import partial

from trtx._errors import TrtxError
from trtx._ir.graph import Graph
from trtx._passes.context import Context
from trtx._passes.fold import fold
from trtx._passes.fuse import fuse
from trtx._passes.overflow import watch_overflow
from trtx._passes.place import place
from trtx._passes.precision import choose_precision
from trtx._passes.regions import Pass, everywhere
from trtx._passes.rewrites import Rewrite, apply_rewrites
from trtx._passes.rows import write_rows
from trtx._passes.sites import choose_kernels, fall_back
from trtx._passes.walk import infer


def passes(rewrites: Sequence[Rewrite]) -> dict[str, Pass]:
    return {
        "load": lambda graph, context: graph,
        "infer": infer,
        "fold": everywhere(fold),
        "fallback": everywhere(fall_back),
        "rewrite": everywhere(partial(apply_rewrites, rewrites)),
        "rows": everywhere(write_rows),
        "kernels": everywhere(choose_kernels),
        "precision": everywhere(choose_precision),
        "fuse": everywhere(fuse),
        "overflow": everywhere(watch_overflow),
        "place": everywhere(place),
    }


def run_passes(
    graph: Graph, context: Context, rewrites: Sequence[Rewrite], last: str = "place", *, first: str = "load"
) -> Graph:
    """The graph after the passes from `first` to `last`."""
    listed = passes(rewrites)
    if last not in listed:
        raise TrtxError(f"There is no pass {last!r}. Choose from: {', '.join(listed)}.")
    for name, one in list(listed.items())[list(listed).index(first) :]:
        graph = one(graph, context)
        if name == last:
            break
    return graph
