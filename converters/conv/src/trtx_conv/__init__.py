"""Convolutions. Beyond Paddle's slots, each takes an optional `Bias` with one value for each output channel."""

from functools import partial
from pathlib import Path

from trtx import Converter, converter, hookimpl
from trtx.ext import Carries, Computes, Rewrite, Weighted
from trtx_conv import layers, references
from trtx_conv.examples import example
from trtx_conv.filters import filter_of, form_of
from trtx_conv.reshaping import fold_stem_stride, pad_channels, upsample_last
from trtx_conv.rewrites import fix_dead_gate, merge_pointwise


def _convolution(op: str, rank: int) -> Converter:
    transposed = op.endswith("_transpose")
    return converter(
        op,
        reference=(references.transposed_convolution if transposed else references.convolution)(rank),
        outputs=("Output",),
        examples=partial(example, rank=rank, transposed=transposed, depthwise=op.startswith("depthwise")),
        numerics="heavy",
        traits=[Carries(keeps_all=False), Weighted(partial(filter_of, transposed=transposed)), Computes(form_of)],
    )(layers.convolve_transposed if transposed else layers.convolve)


@hookimpl
def trtx_converters() -> list[Converter]:
    ranks = {"conv2d": 2, "depthwise_conv2d": 2, "conv3d": 3}
    return [_convolution(op + suffix, rank) for op, rank in ranks.items() for suffix in ("", "_transpose")]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [merge_pointwise, fix_dead_gate, fold_stem_stride, upsample_last, pad_channels]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
