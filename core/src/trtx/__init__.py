"""trtx turns PaddlePaddle inference graphs into TensorRT engines, and proves that they compute the right thing.

These names are the stable interface. `trtx.ext` has the provisional ones, for plugins other than converters.
"""

from typing import TYPE_CHECKING

from trtx._lazy import lazy_exports

if TYPE_CHECKING:
    from trtx._errors import TrtxError, Unsupported
    from trtx._ir.converter import Converter, converter
    from trtx._ir.draw import Draw
    from trtx._ir.graph import Graph, Op, Region
    from trtx._ir.types import Array, TensorType, UpTo
    from trtx._model.api import compile, load, open
    from trtx._model.model import FallbackWarning, Model, OverflowWarning, RebuildWarning
    from trtx._model.planning import reference
    from trtx._net.net import Net
    from trtx._net.tensor import Size, Tensor
    from trtx._net.tensorrt import trt
    from trtx._plugins.markers import hookimpl
    from trtx._records.case import Case
    from trtx._records.result import Result

__version__ = "0.1.0"

__all__ = [
    "Array", "Case", "Converter", "Draw", "FallbackWarning", "Graph", "Model", "Net", "Op", "OverflowWarning",
    "RebuildWarning", "Region", "Result", "Size", "Tensor", "TensorType", "TrtxError", "Unsupported", "UpTo",
    "compile", "converter", "hookimpl", "load", "open", "reference", "trt",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_records.case": "Case",
            "_records.result": "Result",
            "_model.api": "compile load open",
            "_model.model": "FallbackWarning Model OverflowWarning RebuildWarning",
            "_errors": "TrtxError Unsupported",
            "_ir.converter": "Converter converter",
            "_ir.draw": "Draw",
            "_ir.graph": "Graph Op Region",
            "_model.planning": "reference",
            "_ir.types": "Array TensorType UpTo",
            "_net.net": "Net",
            "_net.tensor": "Size Tensor",
            "_net.tensorrt": "trt",
            "_plugins.markers": "hookimpl",
        },
    )
