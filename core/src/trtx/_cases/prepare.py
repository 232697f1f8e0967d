"""Makes a case's graph, inputs and right values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from trtx._cases.arrays import read_npy, read_npz
from trtx._cases.values import draw, typed
from trtx._errors import TrtxError
from trtx._ir.graph import Graph, Op, Region
from trtx._ir.types import FLOAT32, FLOAT64, Array, DType, Shape, TensorType, show_shape
from trtx._limits import check_limit
from trtx._model.api import load
from trtx._model.inputs import host_array
from trtx._plugins.registry import Registry, installed
from trtx._program.settings import Range
from trtx._records.case import Case, CaseOp, Input, Weight, fits


@dataclass(frozen=True)
class Prepared:
    graph: Graph
    """Its outputs are the tensors to compare."""
    feeds: list[dict[str, Array]]
    """The inputs, for each shape to run."""
    ranges: dict[str, Range]
    """Each input's range: the case's, or the smallest that holds the shapes run."""
    golden: dict[str, Array]


@dataclass(frozen=True)
class _Source:
    """A tensor's declared type, the shapes that it takes in turn, and its values unless they are drawn."""

    type: TensorType
    shapes: tuple[Shape, ...]
    values: Array | None


def prepare(case: Case, precision: str = "fp32", *, seed: int = 0, registry: Registry | None = None) -> Prepared:
    """The graph and the seeded inputs of a case. Any `TrtxError` here means that the case is at fault."""
    registry = registry or installed()
    model = None if case.model is None else load(case.origin.locate(case.model), registry=registry)
    ops = model.ops if model else list(map(_op, case.ops))
    data = {} if case.data is None else read_npz(case.origin.locate(case.data))
    golden = {} if case.golden is None else read_npz(case.origin.locate(case.golden))

    def realize(name: str, spec: Weight, source: _Source, shape: Shape) -> Array:
        check_limit("tensor_bytes", math.prod(shape) * source.type.dtype.itemsize, f"The shape {show_shape(shape)}")
        if source.values is None:
            return draw(name, shape, source.type.dtype, spec.range, precision, seed)
        if source.values.ndim == 0:
            return np.full(shape, source.values, source.type.dtype)
        if source.values.shape not in (shape, (math.prod(shape),)):
            raise TrtxError(f"{show_shape(source.values.shape)} values do not fill the shape {show_shape(shape)}.")
        return source.values.reshape(shape)

    weights = dict(model.weights) if model else {}
    for name, weight in case.weights.items():
        with _naming(f"weights.{name}"):
            if model and name not in weights:
                raise TrtxError("the model has no such weight.")
            source = _source(case, name, weight, TensorType.of(weights[name]) if model else None, None)
            weights[name] = realize(name, weight, source, source.shapes[0])

    specs = _input_specs(case, model, ops, data)
    sources, arrays, ranges = {}, {}, {}
    for name, spec in specs.items():
        with _naming(f"inputs.{name}"):
            if case.data is not None and name not in data and not spec.sources:
                raise TrtxError(f"{case.data} has no array of that name. It has: {', '.join(data) or 'none'}.")
            given = None if spec.sources else data.get(name)
            source = sources[name] = _source(case, name, spec, model.inputs[name] if model else None, given)
            ranges[name] = Range(*spec.corners) if spec.corners else _hull(source.shapes)
            outside = [shape for shape in source.shapes if not ranges[name].holds(shape)]
            if outside and case.expect.error is None:
                raise TrtxError(f"the shape {show_shape(outside[0])} is outside the range {ranges[name]}.")
            arrays[name] = {shape: realize(name, spec, source, shape) for shape in dict.fromkeys(source.shapes)}
    feeds = [{name: arrays[name][shape] for name, shape in step.items()} for step in _in_step(sources)]

    outputs = [*(case.outputs or (model.outputs if model else _unread(ops, registry))), *case.expect.outputs]
    if case.golden is not None and golden.keys().isdisjoint(outputs):
        raise TrtxError(
            f"{case.golden} has right values for {', '.join(golden) or 'nothing'}, but the tensors to compare are "
            f"{', '.join(outputs)}. Name the arrays after them, or set `outputs`."
        )
    tensors = {*sources, *weights, *(name for op in ops for name in op.writes)}
    if (stray := sorted(golden.keys() - tensors)) and (lacking := [name for name in outputs if name not in golden]):
        raise TrtxError(f"{case.golden} has no {lacking[0]!r} but has {stray[0]!r}, which is no tensor of the graph.")
    graph = Graph({name: source.type for name, source in sources.items()}, ops, outputs, weights)
    if not outputs:
        raise TrtxError("there is no tensor to compare. Set `outputs`.")
    golden = {name: values for name, values in golden.items() if name in outputs}
    return Prepared(graph.with_outputs(outputs), feeds, ranges, golden)


def _op(op: CaseOp) -> Op:
    regions = {
        name: Region.of(one.parameters, list(map(_op, one.ops)), one.results) for name, one in op.regions.items()
    }
    return Op(op.type, op.inputs, op.outputs, op.attrs, regions)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except TrtxError as error:
        raise TrtxError(f"{place}: {error}") from error


def _input_specs(case: Case, model: Graph | None, ops: Sequence[Op], data: Mapping[str, Array]) -> dict[str, Input]:
    if model:
        if unknown := [name for name in case.inputs if name not in model.inputs]:
            raise TrtxError(f"the model has no input {unknown[0]!r}. Its inputs: {', '.join(model.inputs)}.")
        return {name: case.inputs.get(name, Input()) for name in model.inputs}
    undefined = {name for op in ops for name in op.reads}.difference(case.weights, *(op.writes for op in ops))
    return {**{name: Input() for name in data if name in undefined}, **case.inputs}


def _source(case: Case, name: str, spec: Weight, declared: TensorType | None, values: Array | None) -> _Source:
    if spec.file is not None:
        values = read_npy(case.origin.locate(spec.file))
    dtype = _dtype(spec, declared, values)
    run, corners = (spec.run, spec.corners) if isinstance(spec, Input) else (None, ())
    pattern = spec.shape if spec.shape is not None or declared is None else declared.shape
    shapes: tuple[Shape, ...]
    if values is not None:
        values = host_array(name, values, dtype)
        shapes = (values.shape,)
        if run and set(run) != set(shapes):
            raise TrtxError(f"its file gives the shape to run, {show_shape(values.shape)}. Remove `run`.")
        if spec.shape is not None and not fits(values.shape, spec.shape):
            raise TrtxError(f"its file's shape, {show_shape(values.shape)}, does not fit {list(spec.shape)}.")
    else:
        values = None if spec.value is None else typed(spec.value, dtype)
        if run or corners:
            shapes = run or corners
        elif pattern is not None and -1 not in pattern:
            shapes = (pattern,)
        elif values is not None and (pattern is None or (values.ndim and fits(values.shape, pattern))):
            shapes = (values.shape,)
        elif pattern is None:
            raise TrtxError("it needs a shape.")
        else:
            remedy = "Give min, opt and max, or run" if isinstance(spec, Input) else "A weight's sizes are fixed"
            raise TrtxError(f"the shape {list(pattern)} is dynamic. {remedy}.")
    if declared and any(len(shape) != declared.ndim for shape in (*shapes, *corners)):
        raise TrtxError(f"it is {declared} in the model, so its shapes need {declared.ndim} sizes.")
    source = _Source(TensorType(dtype, pattern or ()), shapes, values)
    if pattern is None:
        sizes = zip(*shapes, *corners, strict=False)
        return replace(source, type=TensorType(dtype, [s[0] if len(set(s)) == 1 else -1 for s in sizes]))
    return source


def _dtype(spec: Weight, declared: TensorType | None, values: Array | None) -> DType:
    if declared and spec.dtype not in (None, declared.dtype.name):
        raise TrtxError(f"it is {declared.dtype.name} in the model, not {spec.dtype}.")
    if declared or spec.dtype:
        return declared.dtype if declared else np.dtype(spec.dtype)
    return FLOAT32 if values is None or values.dtype == FLOAT64 else values.dtype


def _hull(shapes: tuple[Shape, ...]) -> Range:
    sizes = list(zip(*shapes, strict=True))
    return Range(tuple(map(min, sizes)), shapes[0], tuple(map(max, sizes)))


def _in_step(sources: Mapping[str, _Source]) -> list[dict[str, Shape]]:
    """The inputs' shapes for each run, without repeats. An input with one shape keeps it."""
    counts = {name: len(source.shapes) for name, source in sources.items() if len(set(source.shapes)) > 1}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise TrtxError(
            f"each run takes the next shape from every input's `run`, so those lists must be equally long: {listed}."
        )
    steps = [
        tuple(source.shapes[index if name in counts else 0] for name, source in sources.items())
        for index in range(max(counts.values(), default=1))
    ]
    return [dict(zip(sources, step, strict=True)) for step in dict.fromkeys(steps)]


def _unread(ops: Sequence[Op], registry: Registry) -> list[str]:
    registry.require(ops)
    read = {name for op in ops for name in op.reads}
    computed = (
        names for op in ops for slot, names in op.outputs.items() if slot not in registry.converters[op.type].ignores
    )
    return [name for names in computed for name in names if name not in read]
