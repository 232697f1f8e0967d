"""Has a loop write a row of its state in place, where a turn would otherwise copy the whole tensor."""

from dataclasses import replace

from trtx._ir.control import Row
from trtx._ir.graph import LOOP, Graph, Op
from trtx._ir.traits import WritesRow
from trtx._passes.context import Context
from trtx._passes.regions import cut


def write_rows(graph: Graph, context: Context) -> Graph:
    loops = {op: _with_rows(op, context) for op in graph.ops if op.type == LOOP}
    return replace(graph, ops=[loops.get(op, op) for op in graph.ops]) if loops else graph


def _with_rows(loop: Op, context: Context) -> Op:
    """The row is written when the turn ends. So the op that writes it stays, if the same turn reads its result."""
    body, catalog = loop.regions["body"], context.catalog
    values, results, rows = body.graph.values, list(body.results), []
    writers = {name: op for op in body.graph.ops if op.notes.site == "layers" for name in op.writes}
    for place, parameter in enumerate(body.parameters):
        op = writers.get(results[place + 1])
        if not op or not (trait := catalog.trait(op, WritesRow)):
            continue
        slots = catalog.ask(op, trait.read, lambda name: values[name].type)
        if not slots or op.inputs.get(slots.whole) != (parameter,):
            continue
        schema = catalog.converters[op.type].schema
        given = {schema.slot(slot): names[0] for slot, names in op.inputs.items()}
        row, start, end = (given[schema.slot(slot)] for slot in (slots.row, slots.start, slots.end))
        shape, axis = values[parameter].shape, slots.axis
        fitting = (*shape[:axis], *shape[axis + 1 :]), (*shape[:axis], 1, *shape[axis + 1 :])
        if values[row].dtype == values[parameter].dtype and values[row].shape in fitting:
            results[place + 1] = row
            rows.append(Row(place, axis, start, end, slots.error and f"{op.notes.origins[0]}: {slots.error}"))
    region = cut(body, body.parameters, [*results, *(name for row in rows for name in (row.start, row.end))])
    return replace(loop, attrs={"rows": tuple(rows)}, regions={"body": replace(region, results=tuple(results))})
