"""The compiled model that a predictor shares with its clones."""

import logging
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtx import TrtxError
from trtx.tooling import GrowingModel, device_for_gpu, show_shape
from trtx_paddle.inference import _translate
from trtx_paddle.inference._options import Options
from trtx_paddle.inference._range_file import Collector

_log = logging.getLogger("trtx.paddle")


class Runner:
    """Keeps requests to the ranges where Paddle would, and records their shapes if it is asked to."""

    def __init__(self, options: Options) -> None:
        self.graph = _translate.load_graph(options)
        ranges = _translate.given_ranges(options, self.graph)
        may_grow = options.tuned_path is not None and options.build_at_runtime
        self._limits = {} if may_grow else ranges
        self._collector = Collector(options.collect_path) if options.collect_path else None
        self._collecting = threading.Lock()
        self.model = GrowingModel(
            self.graph,
            _log,
            ranges,
            max_batch_size=options.max_batch_size,
            device=device_for_gpu(options.device_id),
            cache=_translate.cache(options),
            **_translate.build_settings(options, self.graph),
        )
        if options.use_gpu is False:
            where = self.model.device.description
            _log.warning("disable_gpu() was called, but trtx has no CPU back end: the model runs on %s.", where)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        shapes = {name: tuple(np.shape(array)) for name, array in inputs.items()}
        for name, limit in self._limits.items():
            if not limit.holds(shapes[name]):
                raise TrtxError(
                    f"Input {name!r} has the shape {show_shape(shapes[name])}, which is outside the range {limit}. "
                    "Give a wider range, or call enable_tuned_tensorrt_dynamic_shape with allow_build_at_runtime=True."
                )
        outputs = self.model.run(inputs)
        if self._collector:
            with self._collecting:
                self._collector.record(shapes)
        return outputs
