"""Makes regions of the lowered ops of blocks, without the copies that Paddle's variables need.

No tensor of a region has the name of an outer one, so a name means the same wherever it is put.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtx import Op, Region
from trtx_paddle._program import rename


def region_of(parameters: Sequence[str], ops: Sequence[Op], results: Sequence[str], names: Mapping[str, str]) -> Region:
    """The region, which reads each tensor of `names` under its new name."""
    same, kept = dict(names), []
    for op in ops:
        op = _reading(op, same)
        if op.type == "assign" and len(op.reads) == len(op.writes) == 1:
            same[op.writes[0]] = op.reads[0]
        else:
            kept.append(op)
    return Region.of(parameters, kept, [same.get(name, name) for name in results])


def without_constant_state(loop: Op) -> list[Op]:
    """State that every turn passes on as it is becomes a capture, so that work on it can leave the loop."""
    body = loop.regions["body"]
    state = list(zip(loop.inputs.get("X", ()), body.parameters, body.results[1:], loop.writes, strict=True))
    constant = {parameter: (first, last) for first, parameter, result, last in state if result == parameter}
    if not constant or len(constant) == len(state):
        return [loop]
    firsts, parameters, results, lasts = zip(*(one for one in state if one[1] not in constant), strict=True)
    captures = {parameter: first for parameter, (first, _) in constant.items()}
    body = region_of(parameters, body.graph.ops, [body.results[0], *results], captures)
    copies = [Op("assign", {"X": first}, {"Out": last}) for first, last in constant.values()]
    return [*copies, replace(loop, inputs={**loop.inputs, "X": firsts}, outputs={"Out": lasts}, regions={"body": body})]


def _reading(op: Op, names: Mapping[str, str]) -> Op:
    if names.keys().isdisjoint(op.reads):
        return op
    regions = {
        key: region_of(one.parameters, one.graph.ops, one.results, {n: names[n] for n in one.captures if n in names})
        for key, one in op.regions.items()
    }
    return replace(rename(op, names, {}), regions=regions)
