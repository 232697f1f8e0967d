"""Runs one of PaddleX's models on the arrays that its pre-processing gives."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from paddlex.inference.models.runners import InferenceRunner
from paddlex.inference.models.utils.model_paths import get_model_paths

import trtx
from trtx import Array, Graph, TrtxError
from trtx.ext import installed
from trtx.tooling import GrowingModel, all_ops, device_for_gpu
from trtx_paddlex._config import EngineConfig

_log = logging.getLogger("paddlex.trtx")  # below PaddleX's logger, so that its users see why a start takes long


class TrtxRunner(InferenceRunner):  # type: ignore[misc]
    def __init__(self, folder: Path, config: EngineConfig) -> None:
        graph_file, _ = get_model_paths(folder)["paddle"]  # of two graphs in a folder, the one that PaddleX would take
        graph = trtx.load(graph_file)
        self.model = GrowingModel(
            graph,
            _log,
            config.shapes,
            device=device_for_gpu(config.device_id or 0),
            cache=config.cache,
            precision=config.precision,
            kernels=config.kernels,
            keep_fp32=_without_absent_op_types(config.keep_fp32, graph),
        )

    def __call__(self, x: Sequence[Any]) -> list[Array]:
        """PaddleX gives the inputs in the order of their sorted names, and takes the outputs in the graph's order."""
        graph = self.model.graph
        names = sorted(graph.inputs)
        if len(x) != len(names):
            raise TrtxError(
                f"PaddleX gave {len(x)} inputs, but the model takes {len(names)}: {', '.join(names)}. "
                "Check that inference.yml belongs to this model."
            )
        outputs = self.model.run(
            {name: _as_declared(value, graph.inputs[name].dtype) for name, value in zip(names, x, strict=True)}
        )
        return [outputs[name] for name in graph.outputs]

    def close(self) -> None:
        self.model.close()


def _without_absent_op_types(names: Sequence[str], graph: Graph) -> list[str]:
    """A pipeline gives one config to all its models, and not every model has every op."""
    absent = installed().converters.keys() - {op.type for op in all_ops(graph.ops)}
    return [name for name in names if name not in absent]


def _as_declared(value: Any, dtype: np.dtype[Any]) -> Array:
    """Paddle checks no input's type, so pre-processing may give whole numbers for floats, and the user has no say."""
    array = np.ascontiguousarray(value)
    return (
        array.astype(dtype)
        if array.dtype.kind != dtype.kind and np.can_cast(array.dtype, dtype, "same_kind")
        else array
    )
