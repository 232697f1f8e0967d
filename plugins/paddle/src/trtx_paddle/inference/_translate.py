"""From Paddle's options to trtx's."""

import logging
from pathlib import Path
from typing import Any

from trtx import Graph, TrtxError
from trtx.ext import Range, installed
from trtx.tooling import all_ops
from trtx_paddle._load import load
from trtx_paddle.inference._enums import PrecisionType
from trtx_paddle.inference._options import NO_CALIBRATION, Options
from trtx_paddle.inference._range_file import read_ranges

_log = logging.getLogger("trtx.paddle")
_PRECISIONS = {PrecisionType.Half: "fp16", PrecisionType.Bfloat16: "bf16"}


def load_graph(options: Options) -> Graph:
    if options.buffers:
        return load(*options.buffers)
    if not options.prog_file and not options.model_dir:
        raise TrtxError("The config names no model. Use Config(model_file, params_file), or call set_model.")
    return load(options.prog_file or options.model_dir, options.params_file or None)


def build_settings(options: Options, graph: Graph) -> dict[str, Any]:
    """Keywords for `trtx.compile`."""
    precision = options.tensorrt_precision if options.tensorrt else options.gpu_precision
    if precision is PrecisionType.Int8 and not any("quantize" in op.type for op in all_ops(graph.ops)):
        raise TrtxError(f"PrecisionType.Int8 needs a quantised model, and this one is not. {NO_CALIBRATION}")
    types, tensors = {op.type for op in all_ops(graph.ops)}, {name for op in all_ops(graph.ops) for name in op.writes}
    kept = {name.removeprefix("pd_op.") for name in options.keep_fp32 | options.tensorrt_fp32}
    disabled = {name.removeprefix("pd_op.") for name in options.disabled_ops if options.tensorrt}
    if unknown := (kept | disabled) - tensors - installed().converters.keys() - {"feed", "fetch"}:
        _log.warning("No op or tensor is named %s. `trtx list` shows the op types.", ", ".join(sorted(unknown)))
    settings: dict[str, Any] = {
        "precision": _PRECISIONS.get(precision, "fp32"),
        "keep_fp32": (kept & (types | tensors)) | (disabled & tensors),
        "disable_ops": disabled & types,
    }
    if options.tensorrt:
        # Paddle keeps a subgraph of more than that many ops, and trtx one of at least that many.
        settings["min_subgraph_size"] = options.min_subgraph_size + 1
    return settings


def cache(options: Options) -> bool | Path:
    return Path(options.cache_dir).absolute() if options.use_static and options.cache_dir else True


def given_ranges(options: Options, graph: Graph) -> dict[str, Range]:
    """Those of the model's inputs. trtx derives the ranges of inner tensors itself."""
    if options.collect_path:
        return {}
    ranges = read_ranges(Path(options.tuned_path)) if options.tuned_path else options.ranges
    if ranges and ranges.keys().isdisjoint(graph.inputs):
        raise TrtxError(
            f"The shape ranges are for {', '.join(list(ranges)[:5])}, but the model's inputs are "
            f"{', '.join(graph.inputs)}. Give ranges for those, or none."
        )
    return {name: range_ for name, range_ in ranges.items() if name in graph.inputs}
