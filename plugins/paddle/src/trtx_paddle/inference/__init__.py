"""Stands in for `paddle.inference`: `from trtx_paddle import inference`."""

from trtx import __version__
from trtx_paddle.inference._config import Config, InternalUtils
from trtx_paddle.inference._enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from trtx_paddle.inference._paddle_only import XpuConfig, convert_to_mixed_precision
from trtx_paddle.inference._predictor import Predictor, PredictorPool, create_predictor
from trtx_paddle.inference._tensor import Tensor

__all__ = [
    "Config", "DataType", "InternalUtils", "PlaceType", "PrecisionType", "Predictor", "PredictorPool", "Tensor",
    "XpuConfig", "convert_to_mixed_precision", "create_predictor", "get_num_bytes_of_data_type",
    "get_trt_compile_version", "get_trt_runtime_version", "get_version",
]  # fmt: skip

_CLASSIC_PEER_OF_RTX = (10, 16, 0)
"""The oldest classic TensorRT that trtx supports, and so the least that a client can count on."""


def get_version() -> str:
    """The release of Paddle whose interface this is, in Paddle's format, and trtx's own."""
    return f"version: 2.6.2\ntrtx: {__version__}\n"


def get_trt_runtime_version() -> tuple[int, ...]:
    """Major, minor and patch, as classic TensorRT counts. Clients would take TensorRT-RTX's own 1.x for too old."""
    from trtx import trt
    from trtx.ext import is_rtx

    return _CLASSIC_PEER_OF_RTX if is_rtx() else tuple(map(int, trt.__version__.split(".")[:3]))


get_trt_compile_version = get_trt_runtime_version
