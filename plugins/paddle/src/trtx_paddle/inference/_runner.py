"""The compiled model that a predictor shares with its clones."""

import logging
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

import trtx
from trtx import Model, TrtxError
from trtx.ext import Settings, installed, open_device
from trtx.tooling import show_shape
from trtx_paddle.inference import _translate
from trtx_paddle.inference._options import Options
from trtx_paddle.inference._range_file import Collector
from trtx_paddle.inference._widening import Ranges, Shape, candidates

_log = logging.getLogger("trtx.paddle")


class Runner:
    """Holds one model at a time, and replaces it by one of wider ranges when a shape is outside."""

    def __init__(self, options: Options) -> None:
        self.graph = _translate.load_graph(options)
        self.model: Model | None = None
        self._settings = _translate.build_settings(options, self.graph)
        self._device, self._cache = _translate.device(options), _translate.cache(options)
        self._max_batch_size = options.max_batch_size
        self._ranges: Ranges = _translate.given_ranges(options, self.graph)
        may_widen = options.tuned_path is not None and options.build_at_runtime
        self._limits = {} if may_widen else self._ranges
        self._collector = Collector(options.collect_path) if options.collect_path else None
        self._lock = threading.Lock()

        # What is wrong already is reported now, not at the first run.
        installed().require(self.graph.with_outputs(self.graph.outputs).ops)
        stand_ins = {name: (1,) * type_.ndim for name, type_ in self.graph.inputs.items()}
        Settings.of(self.graph, shapes={**stand_ins, **self._ranges}, **self._settings)
        description = open_device(self._device).description
        if options.use_gpu is False:
            _log.warning("disable_gpu() was called, but trtx has no CPU back end: the model runs on %s.", description)
        if self._ranges.keys() == self.graph.inputs.keys():
            self._build_given()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        shapes = {name: tuple(np.shape(array)) for name, array in inputs.items()}
        with self._lock:
            if self.model and all(self._ranges[name].holds(shape) for name, shape in shapes.items()):
                outputs = self.model.run(inputs)
            else:
                self._check(shapes)
                outputs = self._run_wider(inputs, shapes)
            if self._collector:
                self._collector.record(shapes)
        return outputs

    def _build_given(self) -> None:
        try:
            self.model = self._build(self._ranges)
        except TrtxError as error:
            # Scripts give corners such as 50x50 to a model that needs multiples of 32, and Paddle lets them.
            _log.warning("Building for the shapes that come, as the given ranges cannot be built: %s", error)
            self._ranges = {}

    def _check(self, shapes: Mapping[str, Shape]) -> None:
        for name, shape in shapes.items():
            found = f"Input {name!r} has the shape {show_shape(shape)}"
            if len(shape) != self.graph.inputs[name].ndim:
                raise TrtxError(f"{found}, but the model takes {self.graph.inputs[name]}. Reshape the array.")
            if name in self._limits and not self._limits[name].holds(shape):
                raise TrtxError(
                    f"{found}, which is outside the range {self._limits[name]}. Give a wider range, or call "
                    "enable_tuned_tensorrt_dynamic_shape with allow_build_at_runtime=True."
                )

    def _run_wider(self, inputs: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Any]:
        """The present model stays unless a new one has answered, so that one odd request spoils no later ones."""
        if any(0 in shape for shape in shapes.values()):  # a range from 0 would send ops to the host for good
            with self._build(shapes) as model:
                return model.run(inputs)
        ranges, model = self._widest(shapes)
        outputs = model.run(inputs)
        if self.model:
            self.model.close()
        self.model, self._ranges = model, ranges
        return outputs

    def _widest(self, shapes: Mapping[str, Shape]) -> tuple[Ranges, Model]:
        """The first ranges that can be built without sending more ops to the host, or else the very shapes."""
        options = list(candidates(self._ranges, shapes, self.graph.inputs, self._max_batch_size))
        *wide, exact = (ranges for index, ranges in enumerate(options) if ranges not in options[index + 1 :])
        allowed = len(self.model.program.fallbacks) if self.model else math.inf
        for ranges in wide:
            with suppress(TrtxError):
                model = self._build(ranges, "warn" if allowed else "error")
                if len(model.program.fallbacks) <= allowed:
                    return ranges, model
        return exact, self._build(exact)

    def _build(self, shapes: Ranges | Mapping[str, Shape], fallback: str = "warn") -> Model:
        _log.info("Building for %s", ", ".join(f"{name}={range_}" for name, range_ in shapes.items()))
        return trtx.compile(
            self.graph, shapes=shapes, device=self._device, fallback=fallback, cache=self._cache, **self._settings
        )
