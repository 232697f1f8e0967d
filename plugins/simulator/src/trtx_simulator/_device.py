"""The device, which runs a program's steps in order."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import (
    Body,
    BranchStep,
    Catalog,
    ControlStep,
    EngineStep,
    FusedStep,
    HostStep,
    KernelStep,
    KernelStore,
    LoopStep,
    Program,
    evaluate,
    is_float,
    raise_faults,
    repeat,
    takes_then,
    tensorrt_version,
)
from trtx.tooling import show_shape
from trtx_simulator._flow import Evaluator
from trtx_simulator._network import LayerFault


class Simulator:
    name = "simulator"
    description = "a simulator that evaluates TensorRT's layers in NumPy, with no GPU"
    simulated = True

    def activate(self) -> AbstractContextManager[None]:
        return nullcontext()

    def adopt(self, array: Any, stream: Any) -> None:
        return None

    def load(self, program: Program, registry: Catalog, store: KernelStore) -> "Simulation":
        if program.fused:
            raise TrtxError("The simulator runs no fused kernels. Compile the model for the simulator.")
        return Simulation(program, registry)


def open_simulator(index: int) -> Simulator:
    if index:
        raise TrtxError(f"There is no simulator:{index}. Write the device as `simulator`.")
    tensorrt_version()  # raises, with the remedy, where TensorRT is missing
    return Simulator()


class Simulation:
    overflowed = False
    overlaps = True

    def __init__(self, program: Program, registry: Catalog) -> None:
        self._program, self._registry = program, registry
        self._evaluators = {step: _evaluator(step) for step in program.steps if isinstance(step, EngineStep)}
        bodies = (body for step in program.steps if isinstance(step, ControlStep) for body in step.bodies)
        self._bodies = {body: Simulation(body.program, registry) for body in bodies}
        self._last_reader = {name: step for step in program.steps for name in step.inputs}

    def run(self, inputs: Mapping[str, Any], profile: int, *, stream: Any, out: Mapping[str, Any]) -> dict[str, Any]:
        program = self._program
        if foreign := [name for name, target in out.items() if not isinstance(target, np.ndarray)]:
            raise TrtxError(f"On the simulator, out[{foreign[0]!r}] must be a NumPy array.")
        values = {**program.constants, **inputs}
        for step in program.steps:
            assert not isinstance(step, FusedStep)
            given = {name: values[name] for name in step.inputs}
            if isinstance(step, EngineStep):
                results = self._engine(step, given, profile)
            elif isinstance(step, ControlStep):
                results = self._control(step, given, profile)
            else:
                results = self._op(step, given, profile)
            with np.errstate(over="ignore"):
                for name in step.outputs:
                    values[name] = results[name].astype(program.dtypes.get(name, results[name].dtype), copy=False)
            for name in step.inputs:
                if self._last_reader[name] is step and name not in program.outputs:
                    del values[name]
        outputs = {name: np.array(values[name], order="C") for name in program.outputs}
        for name, target in out.items():
            _check_target(name, target, outputs[name])
        for name, target in out.items():
            target[...] = outputs[name]
        return {**outputs, **out}

    def settle(self) -> None:
        """Every call waits."""

    def flush(self) -> None:
        """Nothing is compiled at run time."""

    def close(self) -> None:
        self._evaluators.clear()
        self._bodies.clear()

    def _control(self, step: LoopStep | BranchStep, given: dict[str, Array], profile: int) -> dict[str, Array]:
        operands = [given[name] for name in step.operands]

        def run(body: Body, state: Sequence[Array] = ()) -> dict[str, Array]:
            inputs = {**{name: given[name] for name in body.captures}, **dict(zip(body.parameters, state, strict=True))}
            return self._bodies[body].run(inputs, profile, stream=None, out={})

        if isinstance(step, LoopStep):
            (body,) = step.bodies
            last = repeat(step.ops[0], operands, partial(run, body), body.results, step.rows)
        else:
            body = step.bodies[not takes_then(operands[0], step.axis)]
            last = list(map(run(body).__getitem__, body.results))
        results = dict(zip(step.outputs, last, strict=True))
        step.check(profile, {name: value.shape for name, value in results.items()})
        return results

    def _engine(self, step: EngineStep, given: dict[str, Array], profile: int) -> dict[str, Array]:
        step.check(profile, {name: value.shape for name, value in given.items()})
        try:
            results = self._evaluators[step].run(given)
        except LayerFault as fault:
            raise _blamed(fault, step) from fault
        if step.status:
            raise_faults([(step.status, results[step.status.name].item())])
        return results

    def _op(self, step: KernelStep | HostStep, given: dict[str, Array], profile: int) -> dict[str, Array]:
        wide = {
            name: value.astype(np.float32) if is_float(value.dtype) and value.itemsize == 2 else value
            for name, value in given.items()
        }
        try:
            converters = self._registry.converters
            results = evaluate(converters[step.op.type], step.op, wide.__getitem__, converters)
        except TrtxError as error:  # a rewrite may have made the op, so name the user's, as the GPU does
            raise type(error)(str(error).replace(str(step.op), step.ops[0], 1)) from error
        if missing := [name for name in step.outputs if name not in results]:
            raise TrtxError(f"{step.op} does not compute {missing[0]!r}, which is needed.")
        step.check(profile, {name: value.shape for name, value in results.items()})
        return results


def _evaluator(step: EngineStep) -> Evaluator:
    if step.network is None:
        raise TrtxError("The simulator cannot run a bare plan. Compile the model for the simulator.")
    try:
        return Evaluator(step.network.raw)
    except LayerFault as fault:
        raise _blamed(fault, step) from fault


def _blamed(fault: LayerFault, step: EngineStep) -> TrtxError:
    return TrtxError(f"{', '.join(step.layers.get(fault.layer) or [fault.layer])}: {fault}")


def _check_target(name: str, target: Array, value: Array) -> None:
    if (target.shape, target.dtype) != (value.shape, value.dtype):
        raise TrtxError(
            f"out[{name!r}] must have shape {show_shape(value.shape)} and type {value.dtype}, "
            f"but has shape {show_shape(target.shape)} and type {target.dtype}."
        )
