"""CUDA kernels for ops that TensorRT does badly or not at all."""

from trtx import Converter, hookimpl
from trtx.ext import Kernel, Rewrite
from trtx_kernels import (
    _complex,
    _counting,
    _fourier,
    _inverse,
    _lstm,
    _nms,
    _proposals,
    _roi_align,
    _selecting,
    _sorting,
    _split,
    _viterbi,
    _yolo_box,
)
from trtx_kernels._lstm_rewrite import lstm_as_kernels


@hookimpl
def trtx_kernels() -> list[Kernel]:
    singles = (_inverse, _lstm, _split, _viterbi, _yolo_box)
    families = (_complex, _counting, _fourier, _nms, _proposals, _roi_align, _selecting, _sorting)
    return [*(single.KERNEL for single in singles), *(one for family in families for one in family.KERNELS)]


@hookimpl
def trtx_converters() -> list[Converter]:
    return [_lstm.trtx_lstm]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [lstm_as_kernels]
