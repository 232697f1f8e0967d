"""Norms whose scale and shift are stored with the model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Op, Tensor, TensorType, converter
from trtx.ext import Affine, Apart, Carries, Computes, Editor, Expects, Magnitude, Peak, Weighted, forms, rewrite
from trtx_norm.channels import channel_axis, per_channel
from trtx_norm.measured import by_batch, by_batch_reference

_DEVIATIONS = 6  # how far from its mean an activation is found


def _scale_and_shift(scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float) -> tuple[Any, Any]:
    """For arrays and tensors alike. Constant tensors compute in float64."""
    factor = (variance + epsilon) ** -0.5
    factor = factor if scale is None else factor * scale
    return factor, -(mean * factor) if bias is None else bias - mean * factor


def _affine(x: Any, scale: Any, shift: Any, axis: int) -> Any:
    scale, shift = (values.reshape(per_channel(x.shape, axis, values.shape)) for values in (scale, shift))
    return x * scale + shift


def _measures(*, trainable_statistics: bool, use_global_stats: bool, **others: object) -> bool:
    """Whether a batch norm takes the batch's own statistics. Paddle's predictor sets a classic op's `is_test`."""
    return trainable_statistics and not use_global_stats


def batch_norm_reference(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    momentum_tensor: Array | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    momentum: float = 0.9,
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Array:
    axis = channel_axis(x.ndim, data_layout)
    if _measures(trainable_statistics=trainable_statistics, use_global_stats=use_global_stats):
        return by_batch_reference(x, scale, bias, axis, epsilon)
    factor, shift = _scale_and_shift(scale, bias, mean, variance.astype(np.float64), epsilon)
    y: Array = _affine(x, factor, shift, axis)
    return y.astype(x.dtype)


def batch_norm(
    net: Net,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    momentum_tensor: Tensor | None = None,
    *,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Tensor:
    axis = channel_axis(x.ndim, data_layout)
    if _measures(trainable_statistics=trainable_statistics, use_global_stats=use_global_stats):
        return by_batch(net, x, scale, bias, axis, epsilon)
    factor, shift = _scale_and_shift(scale, bias, mean, variance.to(np.float32), epsilon)
    y: Tensor = _affine(x.to(np.float32), factor, shift, axis)
    return y


def _affine_example(draw: Draw, min_rank: int, max_rank: int) -> tuple[dict[str, object], int]:
    layout, channels, shape = draw.choice("NCHW", "NHWC"), draw.integer(1, 5), draw.shape(min_rank - 1, max_rank - 1)
    shape.insert(channel_axis(len(shape) + 1, layout), channels)
    vectors = {name: draw.weight([channels], low=-1, high=1) for name in ("scale", "bias")}
    # Coarse steps keep a batch's variance either zero or far above rounding errors.
    return {"x": draw.tensor(shape, low=-4, high=4, step=0.25), "data_layout": layout, **vectors}, channels


def _batch_norm_example(draw: Draw) -> dict[str, object]:
    arguments, channels = _affine_example(draw, 2, 5)
    trainable = draw.boolean()
    return {
        **arguments,
        "mean": draw.weight([channels], low=-1, high=1),
        "variance": draw.weight([channels], low=0.1, high=9),
        "epsilon": 1e-3 if trainable else draw.choice(1e-5, 1e-3),
        "is_test": True,
        "trainable_statistics": trainable,
        "use_global_stats": draw.boolean(),
    }


def _stored_line(given: Sequence[TensorType | None], epsilon: float, **attrs: Any) -> tuple[Array, Array] | None:
    """A batch norm's factor and shift for each channel, if its other inputs are constants that decide them."""
    if _measures(**attrs) or any(one.value is None for one in given[:4] if one is not None):
        return None
    mean, variance, scale, bias = (None if one is None else one.value for one in given[:4])
    return _scale_and_shift(scale, bias, mean, np.asarray(variance, np.float64), epsilon)


def _batch_norm_peak(x: Magnitude, *given: Magnitude | None, **attrs: Any) -> float:
    line = _stored_line([None if one is None else one.type for one in given], **attrs)
    return float(np.max(np.abs(line[0]) * x + np.abs(line[1]), initial=0)) if line else math.inf


def _batch_norm_form(x: TensorType, *given: TensorType | None, **attrs: Any) -> forms.Formula | None:
    if not (line := _stored_line(given, **attrs)):
        return None
    shape = [-1] + [1] * (x.ndim - 1 - channel_axis(x.ndim, attrs["data_layout"]))
    return forms.Formula("{0} * {1} + {2}", ["X", *(one.reshape(shape) for one in line)])


def _has_stored_statistics(x: TensorType, mean: TensorType, variance: TensorType, *others: TensorType | None) -> bool:
    """A variance that is computed may overflow, and its factor of zero then hides that."""
    return mean.value is not None and variance.value is not None


def _trained_peak(x: TensorType, mean: TensorType, variance: TensorType, *others: TensorType | None) -> float:
    if mean.value is None or variance.value is None:
        return 0.0
    return float(np.max(np.abs(mean.value) + _DEVIATIONS * np.sqrt(np.abs(variance.value)), initial=0))


BATCH_NORMS = [
    converter(
        op,
        reference=batch_norm_reference,
        outputs=("Y",),
        ignores=("MeanOut", "VarianceOut", "SavedMean", "SavedVariance", "ReserveSpace"),
        slots={"momentum_tensor": "MomentumTensor"},
        examples=_batch_norm_example,
        numerics="bounded",
        traits=[
            Carries(when=_has_stored_statistics),
            Computes(_batch_norm_form),
            Expects(_trained_peak),
            Peak(_batch_norm_peak),
        ],
    )(batch_norm)
    for op in ("batch_norm", "sync_batch_norm")
]


def affine_channel_reference(x: Array, scale: Array, bias: Array, *, data_layout: str = "AnyLayout") -> Array:
    y: Array = _affine(x, scale.astype(np.float64), bias, channel_axis(x.ndim, data_layout, any_layout="NHWC"))
    return y.astype(x.dtype)


@converter(
    "affine_channel",
    reference=affine_channel_reference,
    examples=lambda draw: _affine_example(draw, 2, 4)[0],
    traits=[Carries(), Peak(lambda x, scale, bias: x * scale + bias), Apart.first_axis("X")],
)
def affine_channel(net: Net, x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    y: Tensor = _affine(x, scale, bias, channel_axis(x.ndim, data_layout, any_layout="NHWC"))
    return y


@rewrite("batch_norm", "sync_batch_norm", "affine_channel")
def spell_as_arithmetic(editor: Editor, op: Op) -> str | None:
    """Makes the op a multiply and an add, which fold into their neighbours.

    A batch norm with no product to fold into stays, since it computes in fp32.
    """
    (x,), attrs = op.inputs["X"], editor.attrs(op)
    values = {slot: editor.constant(names[0]) for slot, names in op.inputs.items() if slot != "X"}
    exact = {slot: value.astype(np.float64) for slot, value in values.items() if value is not None}
    if len(exact) < len(values) or editor.type(x).dtype != np.float32:
        return "It must be of float32, with constant weights."
    if op.type == "affine_channel":
        result, any_layout, scale, shift = op.outputs["Out"], "NHWC", exact["Scale"], exact["Bias"]
    elif _follows_product(editor, x) and not _measures(**attrs):
        result, any_layout = op.outputs["Y"], "NCHW"
        statistics = exact["Mean"], exact["Variance"], attrs["epsilon"]
        scale, shift = _scale_and_shift(exact.get("Scale"), exact.get("Bias"), *statistics)
    else:
        return "It needs stored statistics, and a product by constant weights before it that nothing else reads."
    shape = editor.type(x).shape
    shape = tuple(
        per_channel(shape, channel_axis(len(shape), attrs["data_layout"], any_layout=any_layout), scale.shape)
    )
    return editor.build([op], {result[0]: editor[x] * scale.reshape(shape) + shift.reshape(shape)})


def _follows_product(editor: Editor, name: str) -> bool:
    """Whether only one op reads the tensor, and it is a product by constant weights, perhaps scaled or shifted."""
    op = editor.feeder(name, Affine)
    if op and (affine := editor.trait(op, Affine)) and (form := editor.ask(op, affine.read)):
        (name,) = op.inputs[form.source]
    product = editor.feeder(name, Weighted)
    return bool(product and editor.filter(product))
