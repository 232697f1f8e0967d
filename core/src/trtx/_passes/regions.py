"""Takes passes into the regions of loops and branches, and clears those of what nothing needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from trtx._ir.graph import BRANCH, CONTROL, Graph, Op, Region
from trtx._passes.context import Context

Pass = Callable[[Graph, Context], Graph]


def everywhere(one: Pass) -> Pass:
    """The pass for a graph, and then for each of its regions as for a graph of its own."""

    def run(graph: Graph, context: Context) -> Graph:
        graph = one(graph, context)
        if all(op.type not in CONTROL for op in graph.ops):
            return graph

        def within(op: Op) -> Op:
            inside = context.inside(op)
            regions = {name: replace(region, graph=run(region.graph, inside)) for name, region in op.regions.items()}
            return replace(op, regions=regions)

        return replace(graph, ops=[within(op) if op.type in CONTROL else op for op in graph.ops])

    return run


def pruned(graph: Graph) -> Graph:
    """Without the ops that no output needs, nor such results of branches, nor such state of loops."""
    needed, ops = set(graph.outputs), []
    for op in reversed(graph.ops):
        if not needed.isdisjoint(op.writes):
            ops.append(op if op.type not in CONTROL else (_branch if op.type == BRANCH else _loop)(op, needed))
            needed.update(ops[-1].reads)
    return replace(graph, ops=ops[::-1])


def cut(region: Region, parameters: Sequence[str], outputs: Sequence[str]) -> Region:
    """The part of a region that computes these, with only the captures that it reads."""
    graph = pruned(replace(region.graph, outputs=outputs)).with_outputs(outputs)
    used = _used(graph)
    captures = tuple(name for name in region.captures if name in used)
    inputs = {name: graph.inputs[name] for name in (*parameters, *captures)}
    return Region(replace(graph, inputs=inputs), captures, tuple(outputs))


def _branch(op: Op, needed: Collection[str]) -> Op:
    places = [place for place, name in enumerate(op.writes) if name in needed]
    regions = {name: cut(side, (), [side.results[place] for place in places]) for name, side in op.regions.items()}
    return replace(op, outputs={"Out": tuple(op.writes[place] for place in places)}, regions=regions)


def _loop(op: Op, needed: Collection[str]) -> Op:
    """State that no turn reads needs no first value. If it is needed after the loop, it is a further result."""
    body, state = op.regions["body"], list[int]()
    (go_on, *results), parameters = body.results, body.parameters
    while True:
        places = [*state, *(place for place, name in enumerate(op.writes) if name in needed and place not in state)]
        outputs = [go_on, *(results[place] for place in places)]
        used = _used(pruned(replace(body.graph, outputs=outputs)))
        if (read := [place for place, name in enumerate(parameters) if name in used]) == state:
            break
        state = read
    inputs, written = [op.inputs["X"][place] for place in state], [op.writes[place] for place in places]
    region = cut(body, [parameters[place] for place in state], outputs)
    return replace(op, inputs={"X": tuple(inputs)}, outputs={"Out": tuple(written)}, regions={"body": region})


def _used(graph: Graph) -> set[str]:
    return {*graph.outputs, *(name for op in graph.ops for name in op.reads)}
