"""Runs ops through their NumPy references."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.control import SIDES, repeat, takes_then
from trtx._ir.converter import Converter
from trtx._ir.graph import BRANCH, CAST, CONTROL, ENGINE, HOST, KERNEL, Graph, Op, needed_ops
from trtx._ir.random import KEY, key_of, key_step, lacks_key, with_key
from trtx._ir.types import FLOAT32, FLOAT64, Array

T = TypeVar("T")
Evaluator = Callable[[Converter, Op, Callable[[str], Array]], dict[str, Array]]


class OpError(TrtxError):
    """An error whose message already names its op."""


@contextmanager
def blaming(op: Op) -> Iterator[None]:
    """Turn whatever a plugin's code raises for an op into one error that names the op."""
    try:
        yield
    except TrtxError as error:
        if type(error) is not TrtxError or str(error).startswith(str(op)):
            raise
        raise OpError(f"{op}: {error}") from error
    except ValueError as error:
        raise OpError(f"{op}: {error}") from error
    except MemoryError as error:  # no fault of the op, so it must not make the op fall back
        raise MemoryError(f"{op}: {error}") from error
    except Exception as error:
        raise OpError(f"{op}: {type(error).__name__}: {error}") from error


def evaluate(
    converter: Converter,
    op: Op,
    lookup: Callable[[str], Array],
    converters: Mapping[str, Converter] | None = None,
    evaluate_op: Evaluator | None = None,
) -> dict[str, Array]:
    """One op's outputs by name. A random op with no key draws as under the seed 0.

    `converters` are for the ops in its regions, which `evaluate_op` runs as in `evaluate_graph`.
    """
    if lacks_key(op, converter):
        return evaluate(converter, with_key(op), lambda name: key_of(0) if name == KEY else lookup(name))
    arguments = converter.schema.arguments(op, lookup)
    attrs = converter.schema.attributes(op)
    with blaming(op), np.errstate(all="ignore"):
        regions = _as_functions(op, lookup, converters or {}, evaluate_op or evaluate)
        named = converter.named(op, converter.reference(*arguments, **attrs, **regions))
    results = {name: np.asarray(value) for name, value in named.items()}
    # NumPy promotes to float64 freely. Only a float64 input, or an attribute that names a type, can mean it.
    given = {lookup(name).dtype for name in op.reads}
    meant = FLOAT64 in given or bool(regions) or np.dtype(object) in given or any("dtype" in name for name in attrs)
    narrow = next((dtype for dtype in given if dtype.kind == "f"), FLOAT32) if FLOAT32 not in given else FLOAT32
    with np.errstate(over="ignore"):
        return {
            name: value.astype(narrow) if value.dtype == FLOAT64 and not meant else value
            for name, value in results.items()
        }


def _as_functions(
    op: Op, lookup: Callable[[str], Array], converters: Mapping[str, Converter], evaluate_op: Evaluator
) -> dict[str, Callable[..., list[Array]]]:
    """Each of the op's regions as a function from its parameters to its results."""
    captured = {name: lookup(name) for region in op.regions.values() for name in region.captures}

    def run(name: str, *arguments: Array) -> list[Array]:
        if KEY in captured:
            captured[KEY] = captured[KEY] + key_step(op)
        inputs = {**captured, **bound_parameters(op, name, arguments)}
        outputs = evaluate_graph(op.regions[name].graph, inputs, converters, evaluate_op)
        return [outputs[result] for result in op.regions[name].results]

    return {name: partial(run, name) for name in op.regions}


def bound_parameters(op: Op, region: str, arguments: Sequence[T]) -> dict[str, T]:
    parameters = op.regions[region].parameters
    if len(arguments) != len(parameters):
        raise OpError(f"{op}: its region {region!r} takes {len(parameters)} tensors, but is given {len(arguments)}.")
    return dict(zip(parameters, arguments, strict=True))


def missing_output(name: str, op: Op) -> TrtxError:
    slot = next(slot for slot, names in op.outputs.items() if name in names)
    return OpError(f"{op} does not compute its output slot {slot}, but tensor {name!r} is needed.")


def _controlled(op: Op, values: Mapping[str, Array], converters: Mapping[str, Converter]) -> list[Array]:
    given, attrs = [values[name] for name in op.inputs.get("X", ())], dict[str, Any](op.attrs)
    if op.type == BRANCH:
        side = op.regions[SIDES[not takes_then(given[0], attrs["axis"])]]
        outputs = evaluate_graph(side.graph, values, converters)
        return [outputs[name] for name in side.results]
    body = op.regions["body"]

    def turn(state: Sequence[Array]) -> dict[str, Array]:
        return evaluate_graph(body.graph, {**values, **bound_parameters(op, "body", state)}, converters)

    return repeat(str(op), given, turn, body.results, attrs["rows"])


def evaluate_graph(
    graph: Graph,
    inputs: Mapping[str, Array],
    converters: Mapping[str, Converter],
    evaluate_op: Evaluator = evaluate,
) -> dict[str, Array]:
    """The outputs of a graph, as loaded or after any pass, by its ops' references. Casts keep the precision."""
    ops = needed_ops(graph.ops, graph.outputs)
    values = {**graph.weights, **{name: np.asarray(inputs[name]) for name in graph.inputs}}
    last_reader: dict[str, Op | None] = {name: op for op in ops for name in op.reads}
    last_reader.update(dict.fromkeys(graph.outputs))
    for op in ops:
        if op.type == CAST:
            values[op.writes[0]] = values[op.reads[0]]
        elif op.type in (ENGINE, KERNEL, HOST):
            values.update(evaluate_graph(op.regions["body"].graph, values, converters, evaluate_op))
        elif op.type in CONTROL:
            values.update(zip(op.writes, _controlled(op, values, converters), strict=True))
        elif op.regions:
            values.update(evaluate(converters[op.type], op, values.__getitem__, converters, evaluate_op))
        else:
            values.update(evaluate_op(converters[op.type], op, values.__getitem__))
        for name in op.writes:
            if name in last_reader and name not in values:
                raise missing_output(name, op)
        for name in {name for name in op.reads if last_reader[name] is op}:
            del values[name]
    return {name: values[name] for name in graph.outputs}
