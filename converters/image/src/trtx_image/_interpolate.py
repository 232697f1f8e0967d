"""The interpolation ops. As in Paddle, `interp_method` picks the method, whatever the op's type.

`paddle3` is no attribute of Paddle's: the loader sets it on ops from JSON files, since Paddle 3 rounds differently.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, Unsupported, converter
from trtx.ext import NO_LARGER, Apart, Carries, Computes
from trtx_image._forms import resize_form
from trtx_image._resize import Resize, plan_resize
from trtx_image._resize_layers import resize
from trtx_image._sizes import channels_last, check_rank


def _resized(x: Array, plan: Resize) -> Array:
    if plan.is_identity:
        return x
    y = x
    for index, axis in enumerate(plan.axes, 2):
        sources = plan.sources(axis)
        if plan.method == "nearest":
            y = y.take(sources, index, mode="clip")
            continue
        pixels = np.floor(sources).astype(np.int64)
        taps = plan.taps((sources - pixels).reshape(-1, *[1] * (x.ndim - 1 - index)))
        y = reduce(np.add, (y.take(pixels + step, index, mode="clip") * weights for step, weights in taps.items()))
    return y.astype(x.dtype)


def _examples(method: str, legacy: bool, draw: Draw) -> dict[str, object]:
    rank = {"linear": 1, "trilinear": 3}.get(method, 2)
    if method == "nearest" and not legacy:
        rank = draw.choice(2, 3)
    form = draw.choice("attributes", "scale", "out_size", "size_tensor", "scale_tensor")
    outs = [draw.integer(1, 11) for _ in range(rank)]
    scales = [draw.choice(2.0, 1.0, 3.0, 0.5, 1.5, 0.7, 1.1, 2.3) for _ in range(1 if legacy else rank)]
    targets: dict[str, dict[str, Any]] = {
        "attributes": dict(zip(["out_d", "out_h", "out_w"][-rank:], outs, strict=True)),
        "scale": {"scale": scales[0] if legacy else scales},
        "out_size": {"out_size": np.array(outs, np.int32)},
        "size_tensor": {"size_tensor": [np.array([out], np.int32) for out in outs]},
        "scale_tensor": {"scale_tensor": np.array([draw.choice(2, 0.5, 1.5)], np.float32)},
    }
    sizes = [draw.size(2 if "scale" in form else 1, 9 if rank < 3 else 5) for _ in range(rank)]
    batch, channels, last = draw.size(1, 2), draw.size(1, 3), draw.boolean()
    return {
        "x": draw.tensor([batch, *sizes, channels] if last else [batch, channels, *sizes], low=-2, high=2),
        "data_layout": "NHWC" if last else "NCHW",
        "interp_method": method,
        "align_corners": draw.boolean(),
        "align_mode": draw.integer(0, 1),
        **targets[form],
    }


def _skips_none(
    x: TensorType, size: object, sizes: object, tensor: TensorType | None, *, scale: float | Sequence[float]
) -> bool:
    """With a scale of 1.1, a short axis keeps its size, but its last element is never read."""
    given = tensor.value if tensor else np.asarray(scale)
    return given is not None and not ((given > 1) & (given < 2)).any()


def _interpolation(method: str, *, legacy: bool = False) -> Converter:
    def reference(
        x: Array,
        out_size: Array | None = None,
        size_tensor: list[Array] | None = None,
        scale_tensor: Array | None = None,
        *,
        data_layout: str = "NCHW",
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: float | Sequence[float] = 0.0 if legacy else (),
        interp_method: str = "bilinear",
        align_corners: bool = True,
        align_mode: int = 1,
        paddle3: bool = False,
    ) -> Array:
        check_rank(x.ndim, 3, 4, 5)
        channels = -1 if channels_last(data_layout) else 1
        x = np.moveaxis(x, channels, 1)
        plan = plan_resize(
            x.shape[2:],
            None if out_size is None else [int(size) for size in out_size.flat],
            [int(size) for part in size_tensor or () for size in part.flat],
            scale_tensor,
            scale=scale,
            out_d=out_d,
            out_h=out_h,
            out_w=out_w,
            interp_method=interp_method,
            align_corners=align_corners,
            align_mode=align_mode,
            paddle3=paddle3,
            legacy=legacy,
        )
        return np.moveaxis(_resized(x, plan), 1, channels)

    @converter(
        f"{method}_interp{'' if legacy else '_v2'}",
        reference=reference,
        examples=partial(_examples, method, legacy),
        limits=f"Scale must be a constant, and X must hold floats{', int32 or int64' * (method == 'nearest')}.",
        traits=[
            Carries(keeps_all=False, resamples=_skips_none),
            Apart.first_axis("X"),
            *([] if method == "bicubic" else [NO_LARGER, Computes(partial(resize_form, legacy=legacy))]),
        ],
    )
    def convert(
        net: Net,
        x: Tensor,
        out_size: Tensor | None = None,
        size_tensor: list[Tensor] | None = None,
        scale_tensor: Tensor | None = None,
        *,
        data_layout: str,
        **attrs: Any,
    ) -> Tensor:
        check_rank(x.ndim, 3, 4, 5)
        if not x.is_float and (attrs["interp_method"] != "nearest" or x.dtype.itemsize < 4):
            raise Unsupported(f"no layers do {attrs['interp_method']} interpolation of {x.dtype}")
        channels = -1 if channels_last(data_layout) else 1
        x = x.moveaxis(channels, 1)
        plan = plan_resize(
            x.sizes[2:],
            None if out_size is None else out_size.items(),
            [size for part in size_tensor or () for size in part.items()],
            None if scale_tensor is None or size_tensor else scale_tensor.constant("Scale"),
            legacy=legacy,
            **attrs,
        )
        return resize(net, x, plan).moveaxis(1, channels)

    return convert


CONVERTERS = [
    *(_interpolation(method) for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")),
    *(_interpolation(method, legacy=True) for method in ("nearest", "bilinear")),
]
