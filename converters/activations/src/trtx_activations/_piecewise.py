"""Activations made of straight or simple pieces."""

import math

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import NO_LARGER, WITHIN_ONE, Carries, Computes, Jumps, Peak, Pointwise, Rectifies, forms, is_float
from trtx_activations._common import any_input, follows_float_input

Kind = trt.ActivationType
_FLOAT_MAX = float(np.finfo(np.float32).max)
_HALF_TINY, _HALF_MAX = float(np.finfo(np.float16).tiny), float(np.finfo(np.float16).max)
_LEAKY = "{0} > 0.f ? {0} : {0} * {1}"
_CLIPPED = "fminf(fmaxf({0}, {1}), {2})"


def relu_reference(x: Array) -> Array:
    """NaN gives 0."""
    return np.asarray(np.fmax(x, x.dtype.type(0)))


@converter(
    "relu",
    reference=relu_reference,
    examples=any_input(),
    traits=[Pointwise(), Rectifies(), NO_LARGER, forms.unary("fmaxf({0}, 0.f)")],
)
def relu(net: Net, x: Tensor) -> Tensor:
    if not x.is_float:
        return net.maximum(x, 0)
    # The layer passes NaN on, in fp16 perhaps the only trace of an overflow. Among sizes, no float can be selected.
    if net.precision == "fp16" or (x.ndim < 2 and not follows_float_input(x)):
        return net.activation(x, Kind.RELU)
    return net.where(x > 0, x, 0)  # TensorRT may turn a maximum into the layer above


def _clipped(x: Tensor, low: float, high: float) -> Tensor:
    y = x.net.activation(x, Kind.CLIP, alpha=low, beta=high)
    return y if x.dtype == np.float16 else x.net.keep_nan(y, x)  # in fp16 the layer passes NaN on by itself


def relu6_reference(x: Array, *, threshold: float = 6.0) -> Array:
    """Paddle ignores the attribute."""
    return np.clip(x, 0, 6)


@converter(
    "relu6",
    reference=relu6_reference,
    examples=any_input(),
    numerics="bounded",
    traits=[Pointwise(), Peak(lambda x: 6), forms.unary("fminf(fmaxf({0}, 0.f), 6.f)")],
)
def relu6(net: Net, x: Tensor) -> Tensor:
    return _clipped(x, 0, 6)


def leaky_relu_reference(x: Array, *, alpha: float = 0.02) -> Array:
    return np.where((x > 0) | (np.isinf(x) & (alpha == 0)), x, alpha * x)


@converter(
    "leaky_relu",
    reference=leaky_relu_reference,
    examples=any_input(alpha=(-2, 2)),
    traits=[Pointwise(), Carries(), Peak(lambda x, *, alpha: x * max(abs(alpha), 1)), forms.unary(_LEAKY, "alpha")],
)
def leaky_relu(net: Net, x: Tensor, *, alpha: float) -> Tensor:
    if alpha == 0:
        return net.where((x < 0) & (x > -math.inf), 0, x)
    if 0 < alpha <= 1:
        return net.activation(x, Kind.LEAKY_RELU, alpha=alpha)
    return net.where(x > 0, x, x * alpha)  # the layer may be computed as max(x, alpha * x)


def _slope_shape(x: tuple[int, ...], alpha: tuple[int, ...], mode: str, data_format: str) -> list[int]:
    """The shape in which prelu's slopes broadcast against its input."""
    if mode not in ("all", "channel", "element"):
        raise ValueError(f"mode must be all, channel or element, not {mode!r}")
    if len(x) < (least := {"all": 0, "channel": 2, "element": 1}[mode]):
        raise ValueError(f"mode {mode} needs an input of rank {least} or more")
    shape = [1] * len(x)
    if mode == "channel":
        if data_format not in ("NCHW", "NHWC"):
            raise ValueError(f"data_format must be NCHW or NHWC, not {data_format!r}")
        shape[1 if data_format == "NCHW" else -1] = -1 if -1 in alpha else math.prod(alpha)
    elif mode == "element":
        shape[1:] = alpha[1:] if len(alpha) == len(x) and -1 in x[1:] else x[1:]
    if -1 not in alpha and math.prod(shape) != math.prod(alpha):
        raise ValueError(f"Alpha of shape {list(alpha)} does not fit the input in mode {mode}")
    return shape


def _slope_axes(rank: int, mode: str, data_format: str) -> list[int]:
    return {"all": [], "channel": [1 if data_format == "NCHW" else rank - 1], "element": [*range(1, rank)]}[mode]


def prelu_reference(x: Array, alpha: Array, *, mode: str = "all", data_format: str = "NCHW") -> Array:
    slopes = alpha.reshape(_slope_shape(x.shape, alpha.shape, mode, data_format))
    if any(slopes.shape[axis] != x.shape[axis] for axis in _slope_axes(x.ndim, mode, data_format)):
        raise ValueError("Alpha must have a slope for each channel")
    return np.where(x > 0, x, slopes * x)


def prelu_examples(draw: Draw) -> dict[str, object]:
    mode, layout = draw.choice("all", "channel", "element"), draw.choice("NCHW", "NHWC")
    shape = draw.shape(0 if mode == "all" else 2)
    slopes = {"all": [1], "channel": shape[1:2] if layout == "NCHW" else shape[-1:], "element": [1, *shape[1:]]}[mode]
    alpha = draw.choice(draw.weight, draw.tensor)(slopes, low=-2, high=2)
    return {"x": draw.tensor(shape), "alpha": alpha, "mode": mode, "data_format": layout}


def _prelu_form(x: TensorType, alpha: TensorType, *, mode: str, data_format: str) -> forms.Formula | None:
    if alpha.value is None or not is_float(x.dtype):
        return None
    if mode == "element" and -1 in x.shape[1:] and alpha.ndim != x.ndim:
        return None
    return forms.Formula(_LEAKY, ["X", alpha.value.reshape(_slope_shape(x.shape, alpha.shape, mode, data_format))])


@converter(
    "prelu",
    reference=prelu_reference,
    examples=prelu_examples,
    traits=[
        Carries(keeps_all=lambda x, alpha: alpha.value is not None),
        Peak(lambda x, alpha: x * max(alpha, 1)),
        Computes(_prelu_form),
    ],
)
def prelu(net: Net, x: Tensor, alpha: Tensor, *, mode: str, data_format: str) -> Tensor:
    shape = _slope_shape(x.shape, alpha.shape, mode, data_format)
    alpha = alpha.reshape([1, *x.sizes[1:]] if mode == "element" and -1 in shape else shape)
    for axis in _slope_axes(x.ndim, mode, data_format):
        net.require(net.equal(x.size(axis), alpha.size(axis)), f"Alpha must have a slope for each {mode}")
    if alpha.value is None or not x.ndim:
        return net.where(x > 0, x, x * alpha)
    return net.layer(net.raw.add_parametric_relu(x.raw, alpha.to(x.dtype).raw))


def hard_sigmoid_reference(x: Array, *, slope: float = 0.2, offset: float = 0.5) -> Array:
    return np.clip(x * slope + offset, 0, 1)


@converter(
    "hard_sigmoid",
    reference=hard_sigmoid_reference,
    examples=any_input(slope=(0.05, 1), offset=(0, 1)),
    numerics="bounded",
    traits=[Pointwise(), WITHIN_ONE, forms.unary("__saturatef({0} * {1} + {2})", "slope", "offset")],
)
def hard_sigmoid(net: Net, x: Tensor, *, slope: float, offset: float) -> Tensor:
    return net.keep_nan(net.activation(x, Kind.HARD_SIGMOID, alpha=slope, beta=offset), x)


def hard_swish_reference(x: Array, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Array:
    """Paddle ignores the attributes."""
    return np.asarray(x * (np.clip(x + 3, 0, 6) / 6))


@converter(
    "hard_swish",
    reference=hard_swish_reference,
    examples=any_input(),
    traits=[Pointwise(), Carries(), NO_LARGER, forms.unary("{0} * __saturatef({0} * (1.f / 6) + .5f)")],
)
def hard_swish(net: Net, x: Tensor) -> Tensor:
    return x * net.activation(x, Kind.HARD_SIGMOID, alpha=1 / 6, beta=0.5)


def _bound(value: float, dtype: np.dtype[np.generic]) -> float:
    """Paddle casts a bound, which is a float attribute, to the input's type."""
    if dtype.kind not in "iu":
        return value
    limits = np.iinfo(dtype.name)
    return int(min(max(float(np.float32(value)), limits.min), limits.max))


def clip_reference(
    x: Array,
    min_tensor: Array | None = None,
    max_tensor: Array | None = None,
    *,
    min: float = -_FLOAT_MAX,
    max: float = _FLOAT_MAX,
) -> Array:
    low, high = (
        np.asarray(_bound(number, x.dtype) if tensor is None else tensor).astype(x.dtype).reshape(())
        for number, tensor in ((min, min_tensor), (max, max_tensor))
    )
    if low > high:
        raise ValueError(f"min ({low}) is greater than max ({high})")
    clipped: Array = np.clip(x, low, high)
    return clipped


def clip_examples(draw: Draw) -> dict[str, object]:
    dtype = draw.choice("float32", "int32", "int64")
    low, high = draw.choice(draw.real(-6, 1), -_FLOAT_MAX), draw.choice(draw.real(1, 6), _FLOAT_MAX)
    if dtype != "float32":
        low, high = max(low, -1e9), min(high, 1e9)
    return {
        "x": draw.tensor(draw.shape(), dtype),
        "min_tensor": draw.tensor([1], dtype, low=-6, high=1) if draw.boolean() else None,
        "max_tensor": draw.tensor([1], dtype, low=1, high=6) if draw.boolean() else None,
        "min": low,
        "max": high,
    }


def _clip_peak(x: float, min_tensor: float | None, max_tensor: float | None, **bounds: float) -> float:
    if min_tensor is not None or max_tensor is not None:
        return max(x, min_tensor or 0, max_tensor or 0, bounds["min"], -bounds["max"])
    return max(abs(min(max(end, bounds["min"]), bounds["max"])) for end in (-x, x))


def _clip_form(
    x: TensorType, min_tensor: TensorType | None, max_tensor: TensorType | None, *, min: float, max: float
) -> forms.Formula | None:
    bounds = [number if tensor is None else tensor.value for number, tensor in ((min, min_tensor), (max, max_tensor))]
    if not is_float(x.dtype) or any(bound is None for bound in bounds):
        return None
    return forms.Formula(_CLIPPED, ["X", *(float(np.asarray(bound).item()) for bound in bounds)])


@converter(
    "clip",
    reference=clip_reference,
    examples=clip_examples,
    traits=[Pointwise(), Peak(_clip_peak), Computes(_clip_form)],
)
def clip(
    net: Net, x: Tensor, min_tensor: Tensor | None, max_tensor: Tensor | None, *, min: float, max: float
) -> Tensor:
    low, high = (
        _bound(number, x.dtype) if tensor is None else tensor.reshape([]).to(x.dtype)
        for number, tensor in ((min, min_tensor), (max, max_tensor))
    )
    if not isinstance(low, Tensor) and not isinstance(high, Tensor):
        if low > high:
            raise ValueError(f"min ({low}) is greater than max ({high})")
        if x.is_float and all(end == 0 or _HALF_TINY <= abs(end) <= _HALF_MAX for end in (low, high)):
            return _clipped(x, low, high)
    # A bound that no value can pass is left out. As a constant, it would put the ops that follow into fp32.
    reach = _HALF_MAX if x.dtype == np.float16 else math.inf
    if isinstance(low, Tensor) or low > -reach:
        x = net.maximum(x, low)
    return net.minimum(x, high) if isinstance(high, Tensor) or high < reach else x


def brelu_reference(x: Array, *, t_min: float = 0.0, t_max: float = 24.0) -> Array:
    return np.clip(x, t_min, t_max)


@converter(
    "brelu",
    reference=brelu_reference,
    examples=any_input(t_min=(-4, 1), t_max=(1, 24)),
    traits=[
        Pointwise(),
        Peak(lambda x, *, t_min, t_max: max(abs(t_min), abs(t_max))),
        forms.unary(_CLIPPED, "t_min", "t_max"),
    ],
)
def brelu(net: Net, x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    clipped: Tensor = clip(net, x, None, None, min=min(t_min, t_max), max=t_max)
    return clipped


def threshold_examples(draw: Draw) -> dict[str, object]:
    threshold = draw.integer(0, 12) / 4
    return {"x": draw.tensor(draw.shape(), avoid=[-threshold, threshold]), "threshold": threshold}


def thresholded_relu_reference(x: Array, *, threshold: float = 1.0, value: float = 0.0) -> Array:
    """`value` came with Paddle 3. Paddle multiplies by a mask, so NaN and negative infinity give NaN."""
    return np.where(x > x.dtype.type(threshold), x, x * 0 + x.dtype.type(value))


@converter(
    "thresholded_relu",
    reference=thresholded_relu_reference,
    examples=threshold_examples,
    traits=[Pointwise(), Jumps(), Peak(lambda x, *, value: max(x, abs(value)))],
)
def thresholded_relu(net: Net, x: Tensor, *, threshold: float, value: float) -> Tensor:
    return net.where(x.to(np.float32) > threshold, x, x * 0 + value)


def hard_shrink_reference(x: Array, *, threshold: float = 0.5, inclusive: bool = False) -> Array:
    """`inclusive` spells Paddle 3's op, which keeps a value that equals the threshold."""
    is_small = (np.less if inclusive else np.less_equal)(np.abs(x), x.dtype.type(threshold))
    return np.where(is_small, x.dtype.type(0), x)


@converter(
    "hard_shrink",
    reference=hard_shrink_reference,
    examples=threshold_examples,
    traits=[Pointwise(), Jumps(), NO_LARGER],
)
def hard_shrink(net: Net, x: Tensor, *, threshold: float, inclusive: bool) -> Tensor:
    size = abs(x.to(np.float32))
    return net.where(size < threshold if inclusive else size <= threshold, 0, x)


def softshrink_reference(x: Array, *, lambda_: float = 0.5) -> Array:
    """Paddle multiplies by masks, so an infinity gives NaN."""
    return np.asarray(x - np.clip(x, -lambda_, lambda_) + x * 0)


@converter(
    "softshrink",
    reference=softshrink_reference,
    examples=any_input(lambda_=(0, 2)),
    traits=[
        Pointwise(),
        Peak(lambda x, *, lambda_: x + max(-lambda_, 0)),
        forms.unary("{0} - fminf(fmaxf({0}, -{1}), {1})", "lambda_"),
    ],
)
def softshrink(net: Net, x: Tensor, *, lambda_: float) -> Tensor:
    return x - net.activation(x, Kind.CLIP, alpha=-lambda_, beta=lambda_) + x * 0


CONVERTERS = [
    relu, relu6, leaky_relu, prelu, hard_sigmoid, hard_swish, clip, brelu, thresholded_relu, hard_shrink, softshrink,
]  # fmt: skip
