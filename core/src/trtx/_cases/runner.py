"""Runs one trial in this process, and judges it."""

import logging
import shlex
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trtx._cases.compare import Comparison, compare, passing_tolerance
from trtx._cases.prepare import Prepared, prepare
from trtx._cases.trial import Trial
from trtx._cases.values import typed
from trtx._errors import TrtxError
from trtx._ir.graph import Graph, all_ops, needed_ops
from trtx._ir.types import FLOAT64, Array, is_float, show_shape
from trtx._memory import needing_memory
from trtx._model import api
from trtx._model.model import FallbackWarning, Model, OverflowWarning, RebuildWarning
from trtx._model.planning import reference
from trtx._model.race import FusionWarning
from trtx._net import tf32
from trtx._plugins.devices import open_device
from trtx._plugins.discovery import describe
from trtx._plugins.registry import Registry, installed
from trtx._program.device import Device, Racing
from trtx._program.program import Program
from trtx._program.settings import Settings, check_disabled
from trtx._records.result import Result, Status

log = logging.getLogger("trtx.cases")
Arrays = Mapping[str, Array]


def run_trial(trial: Trial, *, device: str = "auto", seed: int = 0, registry: Registry | None = None) -> Result:
    """Build and run a trial here, without the engine cache. It raises only if the device cannot be opened."""
    registry = registry or installed()
    opened = open_device(device, registry)
    attempt = _Attempt(trial, device, opened, seed, registry)
    start = time.monotonic()
    try:
        with warnings.catch_warnings(), needing_memory("running the case"):
            warnings.simplefilter("ignore", FallbackWarning)  # the result counts them
            attempt.run()
    except _Verdict as verdict:
        attempt.record(status=verdict.status, message=str(verdict), bad_input=verdict.bad_input)
    except Exception as error:
        log.debug("In %s:", trial.id, exc_info=True)
        attempt.record(status="error", message=describe(error))
    return replace(attempt.result, seconds=None if opened.simulated else round(time.monotonic() - start, 3))


def blank_result(trial: Trial, device: str, seed: int, status: Status, message: str = "") -> Result:
    """A result with nothing measured."""
    case, file = trial.case, str(trial.case.origin.file or "")
    words = ["trtx", "run", *([f"./{file}" if file.startswith("-") else file] if file else []), "-k", trial.local_id]
    words += ["--precision", trial.precision, "--device", device, "--seed", str(seed)]
    return Result(
        trial.id, case.name, trial.precision, trial.shapes, status, device, message,
        label=case.label, file=file, tags=case.tags, command=shlex.join(words),
    )  # fmt: skip


def _suits_fp16(graph: Graph, feed: Arrays, registry: Registry) -> bool:
    """Whether every tensor is within its range. A heavy op's partial sums need not be, so a graph with one may not.

    Nor are the tensors in regions looked at.
    """
    ops = needed_ops(graph.ops, graph.outputs)
    if any(registry.converters[op.type].numerics == "heavy" or op.regions for op in ops):
        return False
    tensors = [*graph.outputs, *(name for op in ops for name in op.reads)]
    try:
        values = reference(graph.with_outputs(tensors), feed, registry=registry).values()
    except TrtxError:
        return False
    return all((abs(one) <= np.finfo(np.float16).max).all() for one in values if is_float(one.dtype))


class _Verdict(Exception):
    """Ends an attempt early."""

    def __init__(self, status: Status, message: str, *, bad_input: bool = False) -> None:
        super().__init__(message)
        self.status, self.bad_input = status, bad_input


class _Attempt:
    def __init__(self, trial: Trial, device_name: str, device: Device, seed: int, registry: Registry) -> None:
        self.result = blank_result(trial, device.name, seed, "passed")
        self._trial, self._case, self._seed, self._registry = trial, trial.case, seed, registry
        self._device, self._simulated = device, device.simulated
        self._tolerance = {str(key): value for key, value in self._case.tolerance.items()}.get(trial.precision)
        self._opening: dict[str, Any] = {"device": device_name, "cache": False, "registry": registry}
        keys = ("kernels", "min_subgraph_size", "disable_ops", "keep_fp32", "workspace")
        self._settings = {"precision": trial.precision, **{key: getattr(self._case, key) for key in keys}}
        self._comparisons: list[tuple[str, Comparison]] = []
        self._miscounts: dict[str, None] = {}

    def record(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def run(self) -> None:
        prepared = self._prepare()
        if self._simulated and self._case.kernels == "always":
            raise _Verdict("skipped", 'kernels = "always" needs a GPU: the simulator runs no CUDA kernel.')
        if self._case.expect.error is None:
            rights = [self._right_values(prepared, feed) for feed in prepared.feeds]
            for index, side, outputs in self._device_outputs(prepared):
                self._compare(side, prepared.feeds[index], outputs, rights[index])
        else:
            self._expect_error(prepared, self._case.expect.error)
        self._judge()
        audit = self._trial.audit if self.result.status != "failed" else None
        if audit and (problem := audit(prepared, self._trial.precision, self._device, self._registry)):
            raise _Verdict("failed", problem)

    def _prepare(self) -> Prepared:
        converters = self._registry.converters
        if self._case.origin.shipped and (lacking := [op.type for op in self._case.ops if op.type not in converters]):
            raise _Verdict("skipped", f"No installed package offers the op {lacking[0]!r}.")
        try:
            tf32.claim(self._trial.precision, simulated=self._simulated)
            prepared = prepare(self._case, self._trial.precision, seed=self._seed, registry=self._registry)
            if self._case.origin.shipped and any(op.type not in converters for op in all_ops(prepared.graph.ops)):
                raise _Verdict("skipped", "The model has an op that no installed package offers.")
            self._registry.require(prepared.graph.ops)
            settings = Settings.of(prepared.graph, shapes=prepared.ranges, **self._settings)
            check_disabled(settings, prepared.graph, converters)
        except TrtxError as error:
            log.debug("In %s:", self._trial.id, exc_info=True)
            raise _Verdict("error", str(error), bad_input=True) from error
        return prepared

    def _right_values(self, prepared: Prepared, feed: Arrays) -> Arrays:
        """The reference's outputs, with the case's own values in their place once the reference is held to them."""
        try:
            computed = reference(prepared.graph, feed, seed=self._seed, registry=self._registry)
        except TrtxError as error:
            log.debug("In %s:", self._trial.id, exc_info=True)
            refused = isinstance(error.__cause__, ValueError | TrtxError | None)  # any other is the reference's bug
            raise _Verdict("error", f"The reference cannot run it. {error}", bad_input=refused) from error
        given = {}
        for name, values in prepared.golden.items():
            widened = values.dtype == FLOAT64 and is_float(computed[name].dtype)
            given[name] = values.astype(computed[name].dtype) if widened else values
        for name, listed in self._case.expect.outputs.items():
            try:
                values = typed(listed, computed[name].dtype)
            except TrtxError as error:
                raise _Verdict("error", f"expect.outputs.{name}: {error}", bad_input=True) from error
            given[name] = values.reshape(computed[name].shape) if values.size == computed[name].size else values
        self._compare("of the reference", feed, computed, given)
        return {**computed, **given}

    def _device_outputs(self, prepared: Prepared) -> Iterator[tuple[int, str, Arrays]]:
        """The outputs for each feed, by its index, with words for where they come from."""
        builds: list[tuple[Mapping[str, Any], dict[int, dict[str, Array]]]]
        if self._trial.shapes == "dynamic":
            builds = [(prepared.ranges, dict(enumerate(prepared.feeds)))]
        else:
            builds = [({n: a.shape for n, a in feed.items()}, {i: feed}) for i, feed in enumerate(prepared.feeds)]
        for shapes, feeds in builds:
            with self._compile(prepared.graph, shapes) as model:
                self._count(model.program)
                for index, feed in feeds.items():
                    yield index, f"on {self.result.device}", self._run(model, feed)
                    if any(step.may_pad for step in model.program.engines) and isinstance(model.executable, Racing):
                        model.executable.prepare_batch()
                        yield index, f"on {self.result.device} once its batch size was ready", self._run(model, feed)
                if self._case.serialize:
                    with self._reloaded(model) as again:
                        for index, feed in feeds.items():
                            yield index, f"on {self.result.device} after saving and reloading", self._run(again, feed)

    def _compile(self, graph: Graph, shapes: Mapping[str, Any]) -> Model:
        """The layers must not cover for kernels that the case asks for."""
        with warnings.catch_warnings():
            if self._case.kernels == "always":
                warnings.simplefilter("error", FusionWarning)
            try:
                return api.compile_with(self._trial.fusing, graph, shapes=shapes, **self._settings, **self._opening)
            except FusionWarning as warning:
                raise _Verdict("failed", str(warning)) from warning

    def _run(self, model: Model, feed: Arrays) -> Arrays:
        """What answers for the built program, in fp32 or on the host, must not cover for a wrong converter."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outputs = model.run(feed, seed=self._seed)
        for warning in caught:
            cause = str(warning.message).partition(" Such calls")[0]
            if warning.category is OverflowWarning and _suits_fp16(model.graph, feed, self._registry):
                raise _Verdict("failed", f"{cause} Yet every right value fits fp16, so a converter is at fault.")
            if warning.category is FallbackWarning and not model.program.fallbacks:
                raise _Verdict(
                    "failed",
                    f"{cause} The outputs therefore came from the NumPy references, and prove nothing about the "
                    "converters.",
                )
            if warning.category in (OverflowWarning, FallbackWarning):
                self.record(message=str(warning.message))
        return outputs

    def _reloaded(self, model: Model) -> Model:
        with tempfile.TemporaryDirectory(prefix="trtx-") as folder, warnings.catch_warnings():
            warnings.simplefilter("error", RebuildWarning)
            model.save(Path(folder, "case.trtx"))
            try:
                return api.open(Path(folder, "case.trtx"), **self._opening)
            except RebuildWarning as warning:
                raise _Verdict(
                    "failed", f"The saved file could not be opened without building it again. {warning}"
                ) from warning

    def _expect_error(self, prepared: Prepared, text: str) -> None:
        try:
            list(self._device_outputs(prepared))
        except TrtxError as error:
            if text not in str(error):
                raise _Verdict("failed", f"Expected an error with {text!r}, but got another: {error}") from error
        else:
            raise _Verdict("failed", f"Expected an error with {text!r}, but it ran on {self.result.device}.")

    def _count(self, program: Program) -> None:
        fallback_ops = sum(len(step.ops) for step in program.fallbacks)
        engines, kernels = program.unfused or (len(program.engines), len(program.kernels))
        counts = {"engines": engines, "kernels": kernels, "fallback_ops": fallback_ops}
        if not self._miscounts:  # keep the counts of the build that was wrong
            self.record(**counts)
        for key, count in counts.items():
            expected = getattr(self._case.expect, key)
            if expected is None and key == "fallback_ops" and self._case.ops:
                expected = 0
            if expected not in (None, count):
                why = "".join(f" {step.op} falls back because {step.reason}." for step in program.fallbacks[:5])
                self._miscounts[f"Expected {key} = {expected}, but got {count}.{why * (key == 'fallback_ops')}"] = None
        if self._simulated and program.kernels:
            ops = ", ".join(dict.fromkeys(step.op.type for step in program.kernels))
            note = f"The simulator runs no CUDA kernel, so it used the NumPy reference of {ops}."
            self.record(message=note, status="passed" if program.engines else "skipped")

    def _compare(self, side: str, feed: Arrays, actual: Arrays, right: Arrays) -> None:
        shapes = ", ".join(f"{name} = {show_shape(array.shape)}" for name, array in feed.items())
        for name, values in right.items():
            comparison = compare(actual[name], values, self._trial.precision, self._tolerance)
            self._comparisons.append((f"Tensor {name!r} {side}{f' (inputs {shapes})' if feed else ''}", comparison))

    def _judge(self) -> None:
        problems = list(self._miscounts)
        self.record(max_abs_error=max((found.max_abs_error for _, found in self._comparisons), default=None))
        if wrong := [(place, found) for place, found in self._comparisons if not found.ok]:
            place, worst = max(wrong, key=lambda pair: pair[1].needed)
            problems.append(f"{place} is wrong: {worst.problem}.")
            needed = max(found.needed for _, found in self._comparisons)
            line = passing_tolerance(needed, self._trial.precision, self._tolerance)
            problems.append(f"The tolerance that would pass: {line}" if line else "No tolerance would pass.")
            self.record(histogram=worst.histogram)
        if problems:
            self.record(status="failed", message="\n".join(filter(None, [*problems, self.result.message])))
