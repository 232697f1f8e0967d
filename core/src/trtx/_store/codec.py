"""Graphs, settings and programs as JSON, and back. Decoding checks the types, since anyone can write a checksum."""

from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.control import Row
from trtx._ir.graph import Graph, Op, Region
from trtx._ir.reference import blaming
from trtx._ir.types import Array, DType, Shape, TensorType, is_float
from trtx._program.program import (
    Body,
    BranchStep,
    Check,
    ControlStep,
    EngineStep,
    FusedStep,
    HostStep,
    KernelStep,
    LoopStep,
    Program,
    Status,
    Step,
)
from trtx._program.settings import Range, Settings
from trtx._store.container import BlobReader, Blobs

T = TypeVar("T")
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)
"""What decoding raises on JSON that trtx did not write."""
_MOST_AXES = 32  # NumPy's own limit


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _names(values: Any) -> tuple[str, ...]:
    return tuple(_typed(value, str) for value in _typed(values, list))


def _shape(values: Any) -> Shape:
    if len(_typed(values, list)) > _MOST_AXES:
        raise ValueError(f"a shape has {len(values)} axes")
    return tuple(_typed(value, int) for value in values)


def _dtype(name: Any) -> DType:
    if not _typed(name, str).isalnum() or not ((dtype := np.dtype(name)).kind in "biuc" or is_float(dtype)):
        raise ValueError(f"{name!r} is no type of tensor")
    native: DType = np.dtype(dtype.name)
    return native


def _encode_array(array: Array, blobs: Blobs) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": array.shape, "at": blobs.add(np.asarray(array))}


def _decode_array(data: Any, blobs: BlobReader) -> Array:
    return blobs.take_array(data["at"], _dtype(data["dtype"]), _shape(data["shape"]))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise TrtxError(f"an attribute holds {value!r}, but only what JSON can hold can be saved or cached")


def _encode_op(op: Op) -> dict[str, Any]:
    with blaming(op):
        attrs = _plain(op.attrs)
        regions = {"regions": {name: _encode_region(one) for name, one in op.regions.items()}} if op.regions else {}
    return {"type": op.type, "inputs": op.inputs, "outputs": op.outputs, "attrs": attrs, **regions}


def _encode_region(region: Region) -> dict[str, Any]:
    if region.graph.weights:
        raise TrtxError("a region must capture its weights from the outer graph, so that it can be saved or cached")
    return {"parameters": region.parameters, "ops": list(map(_encode_op, region.graph.ops)), "results": region.results}


def _decode_region(data: Any) -> Region:
    return Region.of(_names(data["parameters"]), list(map(_decode_op, data["ops"])), _names(data["results"]))


def _decode_op(data: Any) -> Op:
    inputs, outputs = ({slot: _names(names) for slot, names in data[side].items()} for side in ("inputs", "outputs"))
    regions = {name: _decode_region(region) for name, region in data.get("regions", {}).items()}
    return Op(_typed(data["type"], str), inputs, outputs, _typed(data["attrs"], dict), regions)


def encode_graph(graph: Graph, blobs: Blobs) -> dict[str, Any]:
    return {
        "inputs": {name: {"dtype": type_.dtype.name, "shape": type_.shape} for name, type_ in graph.inputs.items()},
        "ops": list(map(_encode_op, graph.ops)),
        "outputs": graph.outputs,
        "weights": {name: _encode_array(value, blobs) for name, value in graph.weights.items()},
    }


def decode_graph(data: Any, blobs: BlobReader) -> Graph:
    return Graph(
        {name: TensorType(_dtype(type_["dtype"]), _shape(type_["shape"])) for name, type_ in data["inputs"].items()},
        list(map(_decode_op, data["ops"])),
        _names(data["outputs"]),
        {name: _decode_array(value, blobs) for name, value in data["weights"].items()},
    )


def encode_settings(settings: Settings) -> dict[str, Any]:
    return asdict(settings)


def decode_settings(data: Any, graph: Graph) -> Settings:
    return Settings.of(
        graph,
        precision=data["precision"],
        shapes=data["profiles"],
        kernels=data["kernels"],
        min_subgraph_size=_typed(data["min_subgraph_size"], int),
        disable_ops=_names(data["disable_ops"]),
        keep_fp32=_names(data["keep_fp32"]),
        workspace=data["workspace"],
    )


def _encode_step(step: Step, blobs: Blobs) -> dict[str, Any]:
    if isinstance(step, ControlStep):
        return _encode_control(step, blobs)
    status = None if isinstance(step, HostStep) else step.status
    common = {"outputs": step.outputs, "ops": step.ops, "status": status and asdict(status)}
    if isinstance(step, FusedStep):
        fused = {"fuser": step.fuser, "inputs": step.inputs, "fusion": step.plan}
        return {**common, **fused, "weights": _encode_array(step.weights, blobs)}
    if isinstance(step, EngineStep):
        engine = {"inputs": step.inputs, "profiles": step.profiles, "layers": step.layers, "may_pad": step.may_pad}
        engine["sized_by_data"] = step.sized_by_data
        return {**common, **engine, "requirements": step.requirements, "plan": blobs.add(step.plan)}
    return {
        **common,
        "op": _encode_op(step.op),
        "guards": step.guards,
        "reason": step.reason if isinstance(step, HostStep) else None,
    }


def _encode_control(step: LoopStep | BranchStep, blobs: Blobs) -> dict[str, Any]:
    bodies = [
        {"program": encode_program(body.program, blobs), "parameters": body.parameters, "results": body.results}
        for body in step.bodies
    ]
    own = {"rows": step.rows} if isinstance(step, LoopStep) else {"axis": step.axis}
    names = {"operands": step.operands, "outputs": step.outputs, "ops": step.ops}
    return {**names, "bodies": bodies, "guards": step.guards, **own}


def _decode_control(data: Any, blobs: BlobReader, *, plans: bool) -> Step:
    bodies = tuple(
        Body(decode_program(one["program"], blobs, plans=plans), _names(one["parameters"]), _names(one["results"]))
        for one in data["bodies"]
    )
    common = (
        _names(data["operands"]),
        _names(data["outputs"]),
        _names(data["ops"]),
        bodies,
        _decode_ranges(data["guards"]),
    )
    if "rows" not in data:
        return BranchStep(*common, None if data["axis"] is None else _typed(data["axis"], int))
    return LoopStep(
        *common, tuple(Row(int(place), int(axis), *map(str, texts)) for place, axis, *texts in data["rows"])
    )


def _decode_ranges(data: Any) -> tuple[dict[str, Range], ...]:
    return tuple({name: Range(*map(_shape, range_)) for name, range_ in profile.items()} for profile in data)


def _decode_status(data: Any) -> Status:
    checks = (Check(_typed(one["message"], str), _typed(one["overflow"], bool)) for one in data["checks"])
    return Status(_typed(data["name"], str), tuple(checks))


def _decode_step(data: Any, blobs: BlobReader, *, plans: bool) -> Step:
    if "bodies" in data:
        return _decode_control(data, blobs, plans=plans)
    outputs, ops = _names(data["outputs"]), _names(data["ops"])
    status = _decode_status(data["status"]) if data["status"] else None
    if "fuser" in data:
        if not ops or not status:
            raise ValueError("a fused region has no ops or no status")
        fuser, weights = _typed(data["fuser"], str), _decode_array(data["weights"], blobs)
        return FusedStep(fuser, _names(data["inputs"]), outputs, ops, data["fusion"], weights, status)
    if "plan" in data:
        profiles = _decode_ranges(data["profiles"])
        layers = {name: _names(labels) for name, labels in data["layers"].items()}
        plan = blobs.take(data["plan"]) if plans else b""
        inputs, requirements = _names(data["inputs"]), _names(data["requirements"])
        return EngineStep(
            inputs,
            outputs,
            profiles,
            ops,
            layers,
            requirements,
            plan,
            status=status,
            may_pad=_typed(data["may_pad"], bool),
            sized_by_data=_typed(data["sized_by_data"], bool),
        )
    op, guards = _decode_op(data["op"]), _decode_ranges(data["guards"])
    if data["reason"] is None:
        return KernelStep(op, outputs, ops, status, guards=guards)
    return HostStep(op, outputs, ops, str(data["reason"]), guards=guards)


def encode_program(program: Program, blobs: Blobs) -> dict[str, Any]:
    return {
        "inputs": program.inputs,
        "outputs": program.outputs,
        "steps": [_encode_step(step, blobs) for step in program.steps],
        "constants": {name: _encode_array(value, blobs) for name, value in program.constants.items()},
        "dtypes": {name: dtype.name for name, dtype in program.dtypes.items()},
        "tf32_override": program.tf32_override,
        "unfused": program.unfused,
    }


def decode_program(data: Any, blobs: BlobReader, *, plans: bool = True) -> Program:
    program = Program(
        _names(data["inputs"]),
        _names(data["outputs"]),
        tuple(_decode_step(step, blobs, plans=plans) for step in data["steps"]),
        {name: _decode_array(value, blobs) for name, value in data["constants"].items()},
        {name: _dtype(dtype) for name, dtype in data["dtypes"].items()},
        data["tf32_override"],
        data["unfused"] and (_typed(data["unfused"][0], int), _typed(data["unfused"][1], int)),
    )
    _check_flow(program)
    return program


def _check_control(step: LoopStep | BranchStep) -> None:
    is_loop = isinstance(step, LoopStep)
    rows = step.rows if isinstance(step, LoopStep) else ()
    counts = [(len(body.parameters), len(body.results)) for body in step.bodies]
    if counts != ([(len(step.operands), len(step.outputs) + 1)] if is_loop else [(0, len(step.outputs))] * 2):
        raise ValueError("the bodies of a loop or a branch do not fit it")
    if not step.ops or (len(step.operands) > len(step.outputs) if is_loop else len(step.operands) != 1):
        raise ValueError("the inputs of a loop or a branch do not fit it")
    for body in step.bodies:
        named = {*body.results, *(name for row in rows for name in (row.start, row.end))}
        if not named <= set(body.program.outputs) or any(not 0 <= row.place < len(body.parameters) for row in rows):
            raise ValueError("a body lacks one of its results")


def _check_flow(program: Program) -> None:
    """A device takes it on trust that each tensor is there, with a type and a range, when a step needs it."""
    defined = {*program.inputs, *program.constants}
    for step in program.steps:
        if not defined.issuperset(step.inputs):
            raise ValueError(f"a step reads the undefined tensor {min(set(step.inputs) - defined)!r}")
        if not isinstance(step, HostStep | ControlStep) and not program.dtypes.keys() >= {*step.inputs, *step.outputs}:
            raise ValueError("a tensor has no type")
        if isinstance(step, EngineStep):
            if any(profile.keys() != set(step.inputs) for profile in step.profiles):
                raise ValueError("an engine's ranges are not those of its inputs")
            if any(len(set(map(len, range_))) > 1 for profile in step.profiles for range_ in profile.values()):
                raise ValueError("a range has several ranks")
        elif isinstance(step, FusedStep):
            pass
        elif isinstance(step, ControlStep):
            _check_control(step)
        elif any(name not in step.outputs for guard in step.guards for name in guard):
            raise ValueError(f"{step.op} has a guard on a tensor that is not its own")
        elif not set(step.op.writes).issuperset(step.outputs):
            raise ValueError(f"{step.op} does not write the outputs of its step")
        defined.update(step.outputs)
    if not defined.issuperset(program.outputs):
        raise ValueError("an output is an undefined tensor")
