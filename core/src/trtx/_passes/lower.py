"""Turns a placed graph into the steps of a program, with networks but no plans yet."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtx._ir.fusion import Fusion
from trtx._ir.graph import CONTROL, ENGINE, HOST, LOOP, Graph, Notes, Op
from trtx._ir.types import FLOAT32, FLOAT64
from trtx._passes.context import Context
from trtx._passes.engine import EngineConversion, overflow_message
from trtx._program.program import (
    Body,
    BranchStep,
    Check,
    FusedStep,
    HostStep,
    KernelStep,
    LoopStep,
    Program,
    Status,
    Step,
)
from trtx._program.settings import Profile, Range


def lower(graph: Graph, context: Context) -> Program:
    read = {name for block in graph.ops for name in block.reads}
    steps = tuple(_step(block, graph, read, context) for block in graph.ops)
    passed = [*graph.inputs, *graph.outputs, *(name for step in steps for name in (*step.inputs, *step.outputs))]
    passed += [name for step in steps if isinstance(step, KernelStep) for name in step.op.writes]
    constants = {name: graph.weights[name] for name in passed if name in graph.weights}
    dtypes = {name: graph.values[name].dtype for name in passed if name in graph.values}
    for step in steps:
        if isinstance(step, BranchStep):  # its results have a type, even if their rank varies
            for name, *results in zip(step.outputs, *(side.results for side in step.bodies), strict=True):
                found = {side.program.dtypes.get(one) for side, one in zip(step.bodies, results, strict=True)}
                if len(found) == 1 and (dtype := found.pop()) is not None:
                    dtypes[name] = dtype
        if isinstance(step, KernelStep):  # a rewrite's weights are float64 until they are used
            dtypes.update({name: FLOAT32 for name in step.inputs if name in constants and dtypes[name] == FLOAT64})
    return Program(tuple(graph.inputs), tuple(graph.outputs), steps, constants, dtypes)


def on_host(graph: Graph, reason: str) -> Program:
    """The loaded graph as a program that assumes nothing and needs no build."""
    graph = graph.with_outputs(graph.outputs)
    needed = {*graph.outputs, *(name for op in graph.ops for name in op.reads)}
    steps = tuple(
        HostStep(op, tuple(name for name in op.writes if name in needed), (str(op),), reason) for op in graph.ops
    )
    dtypes = {name: one.dtype for given in (graph.inputs, graph.weights) for name, one in given.items()}
    return Program(tuple(graph.inputs), tuple(graph.outputs), steps, graph.weights, dtypes)


def _fused_step(block: Op, fusion: Fusion) -> FusedStep:
    checks = tuple(Check(overflow_message(op), overflow=True) for op in fusion.watched)
    checks += tuple(map(Check, fusion.checks))
    return FusedStep(
        str(block.attrs["fuser"]),
        block.reads,
        block.writes,
        tuple(dict.fromkeys(map(str, block.notes.origins))),
        json.loads(json.dumps(fusion.plan)),  # so that a fuser gets the same from a new program as from a stored one
        np.ascontiguousarray(fusion.weights).reshape(-1).view(np.uint8),
        Status(f"{block.writes[0]}~status", checks),
    )


def _control_step(block: Op, guards: tuple[Profile, ...], context: Context) -> Step:
    regions, attrs = block.regions.values(), dict[str, Any](block.attrs)
    inside = context.inside(block)
    bodies = tuple(Body(lower(one.graph, inside), one.parameters, one.results) for one in regions)
    common = block.inputs.get("X", ()), block.writes, tuple(map(str, block.notes.origins)), bodies, guards
    return LoopStep(*common, attrs["rows"]) if block.type == LOOP else BranchStep(*common, attrs["axis"])


def _guards(outputs: Sequence[str], read: set[str], graph: Graph, context: Context) -> tuple[Profile, ...]:
    guarded = [name for name in outputs if name in read and name in graph.values and graph.values[name].guarded]
    return tuple(
        {name: Range(*graph.values[name].range(index)) for name in guarded}
        for index in range(len(context.settings.profiles))
    )


def _step(block: Op, graph: Graph, read: set[str], context: Context) -> Step:
    if block.notes.fusion:
        return _fused_step(block, block.notes.fusion)
    if block.type in CONTROL:
        return _control_step(block, _guards(block.writes, read, graph, context), context)
    body = block.regions["body"].graph
    if block.type == ENGINE:
        return EngineConversion(body, context).step()
    (op,), outputs = body.ops, tuple(body.outputs)
    labels, plain = tuple(map(str, op.notes.origins)), replace(op, notes=Notes())
    guards = _guards(outputs, read, graph, context)
    if block.type == HOST:
        return HostStep(plain, outputs, labels, op.notes.reason, guards=guards)
    kernel = context.catalog.kernels[op.type]
    texts = kernel.checks if kernel.checked_slot is None or kernel.checked_slot in op.inputs else ()
    checks = tuple(Check(f"{labels[0]}: {text}") for text in texts)
    return KernelStep(
        plain, outputs, labels, Status(f"{op.writes[0]}~status", checks) if checks else None, guards=guards
    )
