"""The op `if`."""

from collections.abc import Callable

from trtx import Array, converter
from trtx.ext import Expands, Flow, Subgraph
from trtx_flow import _examples
from trtx_flow._arrays import Stacked
from trtx_flow._packing import Item, Packing


def if_reference(cond: Array, *, then: Callable[[], list[Array]], otherwise: Callable[[], list[Array]]) -> list[Array]:
    return then() if cond.item() else otherwise()


@converter("if", reference=if_reference, examples=_examples.branching, traits=[Expands()])
def if_(flow: Flow, cond: str, *, then: Subgraph, otherwise: Subgraph) -> list[Item]:
    cond = as_boolean(flow, cond)
    if (truth := flow.decided(cond)) is not None:
        return then() if truth else otherwise()
    if not any(op.reads for side in (then, otherwise) for op in side.region.graph.ops):
        pairs = list(zip(then(), otherwise(), strict=True))
        if all(_are_alike(flow, *pair) for pair in pairs):  # as the flag of a `break` is. This splits no engine
            return [flow.op("where", flow.op("reshape2", cond, shape=[]), *pair) for pair in pairs]
    packing, spare = Packing(flow), dict[int, int]()

    def packed(side: Subgraph) -> list[str]:
        results = side()
        for place, result in enumerate(results):
            own = result.spare if isinstance(result, Stacked) else 0
            spare[place] = min(spare.get(place, own), own)
        return packing.pack(results)

    return packing.settled(
        lambda: packing.unpack(flow.branch(cond, lambda: packed(then), lambda: packed(otherwise)), spare)
    )


def as_boolean(flow: Flow, condition: str) -> str:
    return (
        condition
        if not flow.knows(condition) or flow.value(condition).dtype == bool
        else flow.op("cast", condition, out_dtype=0)
    )


def _are_alike(flow: Flow, a: Item, b: Item) -> bool:
    if not (isinstance(a, str) and isinstance(b, str) and flow.knows(a) and flow.knows(b)):
        return False
    return (flow.value(a).dtype, flow.value(a).shape) == (flow.value(b).dtype, flow.value(b).shape)
