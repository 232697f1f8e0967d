"""What each op of a graph computes, as far as its traits say, and where each tensor has its channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx import Graph, Op
from trtx.ext import Affine, Catalog, Computes, Filter, Layout, Weighted, can_be_fused, forms, sources_of

_CAST = "trtx.cast"


@dataclass(frozen=True)
class Weighing:
    """A convolution or, with no window, a product with constant weights."""

    filter: Filter
    window: forms.Window | None

    @property
    def source(self) -> str:
        return self.filter.source


@dataclass(frozen=True)
class Scale:
    """By one number, which attention can take over."""

    source: str
    factor: float


Meaning = forms.Form | Weighing | Scale


def is_wide(op: Op) -> bool:
    return op.notes.dtype != np.float16 and op.type != _CAST


def is_sum(meaning: Meaning | None) -> bool:
    return isinstance(meaning, forms.Formula) and meaning.text == "{0} + {1}"


def meaning_of(op: Op, graph: Graph, catalog: Catalog) -> Meaning | None:
    """None for an op that must stay as it is, such as a convolution that is kept in fp32."""
    if not can_be_fused(op, graph):
        return None
    if op.type == _CAST:
        return forms.Reshape("X")

    def ask(rule: Any) -> Any:
        return catalog.ask(op, rule, lambda name: graph.values[name].type)

    computes, weighted = catalog.trait(op, Computes), catalog.trait(op, Weighted)
    form: forms.Form | None = ask(computes.read) if computes else None
    if weighted and (filter := ask(weighted.read)):
        window = form.window if isinstance(form, forms.Convolution) else None
        return Weighing(filter, window) if len(filter.taps) == (2 if window else 0) and not is_wide(op) else None
    if not is_sum(form) and (affine := catalog.trait(op, Affine)) and (line := ask(affine.read)):
        if line.shift.any():
            return forms.Formula("{0} * {1} + {2}", [line.source, line.scale, line.shift])
        if line.scale.size == 1 and np.isfinite(line.scale).all():
            return Scale(line.source, line.scale.item())
        return forms.Formula("{0} * {1}", [line.source, line.scale])
    return form


def channel_axes(graph: Graph, meanings: dict[Op, Meaning]) -> dict[str, int]:
    """The axis that a later op takes for a tensor's channels. A region needs it of the tensors that it starts from."""
    axes: dict[str, int] = {}
    for op, meaning in reversed(meanings.items()):
        rank, later = graph.values[op.writes[0]].ndim, axes.get(op.writes[0])
        for name in sources_of(op, meaning):
            own, axis = graph.values[name].ndim, None
            if isinstance(meaning, Weighing):
                axis = meaning.filter.axis % own
            elif isinstance(meaning, forms.Pool | forms.Resize | forms.Normalize):
                axis = meaning.axis
            elif isinstance(meaning, forms.Transpose) and not meaning.shape:
                axis = None if later is None else meaning.order[later]
            elif own == rank:
                axis = later
            if axis is None and graph.values[name].layout != Layout.PLAIN:
                axis = 1 if graph.values[name].layout == Layout.CHANNELS_FIRST else own - 1
            if axis is not None:
                axes[name] = axis
    return axes
