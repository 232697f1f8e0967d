"""The ops that Paddle's optimiser makes of several, taken apart again. trtx then fuses them in its own way."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from trtx import Op, Unsupported
from trtx_paddle._expansions.table import Table
from trtx_paddle._value import Value

EXPANSIONS = expansion = Table()
_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv3d", "conv2d_transpose")
_FUSING_FLAGS = ("fuse_activation", "fuse_relu", "fuse_brelu", "fuse_residual_connection")
_ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    **dict.fromkeys(("", "none", "identity"), lambda x, alpha, beta: x),
    "clip": lambda x, alpha, beta: x.op("clip", min=alpha, max=beta),
    "gelu_erf": lambda x, alpha, beta: x.op("gelu"),
    "gelu_tanh": lambda x, alpha, beta: x.op("gelu", approximate=True),
    "hard_sigmoid": lambda x, alpha, beta: x.op("hard_sigmoid", slope=alpha, offset=beta),
    "leaky_relu": lambda x, alpha, beta: x.op("leaky_relu", alpha=alpha),
    "relu": lambda x, alpha, beta: x.op("leaky_relu", alpha=alpha) if alpha else x.op("relu"),
    # The bound is `alpha` in older releases, `beta` in newer ones, and not given for cuDNN.
    "relu6": lambda x, alpha, beta: x.op("clip", min=0.0, max=beta or alpha or 6.0),
    "swish": lambda x, alpha, beta: x.op("swish") if alpha in (0, 1) else x * (x * alpha).op("sigmoid"),
}
_PLAIN_ACTIVATIONS = ("abs", "gelu", "hard_swish", "mish", "sigmoid", "sqrt", "tanh")


def marked_as_fused(op: Op) -> Op:
    """Older releases fuse into a convolution without changing its type."""
    is_fused = op.type in _CONVOLUTIONS and any(op.attrs.get(flag) for flag in _FUSING_FLAGS)
    return replace(op, type=f"fused_{op.type}") if is_fused else op


def _activated(x: Value, activation: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
    if activation in _PLAIN_ACTIVATIONS:
        return x.op(activation)
    if activation not in _ACTIVATIONS:
        raise Unsupported
    return _ACTIVATIONS[activation](x, alpha, beta)


def _convolved(
    type_: str, input: Value, filter: Value, bias: Value | None, residual: Value | None, **window: Any
) -> Value:
    given = {"Bias": bias and bias.reshape(-1), **window}
    out = input.op(type_, "Input", "Output", Filter=filter, **{k: one for k, one in given.items() if one is not None})
    return out + residual if residual else out


def _convolution_of_onednn(type_: str) -> Callable[..., Value]:
    def convolution(
        input: Value,
        filter: Value,
        bias: Value | None = None,
        residual_data: Value | None = None,
        *,
        strides: Sequence[int] | None = None,
        paddings: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
        padding_algorithm: str = "EXPLICIT",
        data_format: str | None = None,
        output_padding: Sequence[int] | None = None,
        output_size: Sequence[int] | None = None,
        fuse_activation: str = "",
        fuse_alpha: float = 0.0,
        fuse_beta: float = 0.0,
        fuse_relu: bool = False,
        fuse_brelu: bool = False,
        fuse_brelu_threshold: float = 6.0,
        fuse_residual_connection: bool = False,
    ) -> Value:
        out = _convolved(
            type_, input, filter, bias, residual_data if fuse_residual_connection else None, strides=strides,
            paddings=paddings, dilations=dilations, groups=groups, padding_algorithm=padding_algorithm,
            data_format=None if data_format == "AnyLayout" else data_format, output_padding=output_padding,
            output_size=output_size,
        )  # fmt: skip
        if fuse_brelu and not fuse_activation:
            return _activated(out, "relu6", fuse_brelu_threshold)
        return _activated(out, fuse_activation or "relu" * fuse_relu, fuse_alpha, fuse_beta)

    return convolution


def _arithmetic_of_onednn(type_: str) -> Callable[..., Value]:
    def arithmetic(
        x: Value,
        y: Value,
        *,
        axis: int = -1,
        fuse_activation: str = "",
        fuse_alpha: float = 0.0,
        fuse_beta: float = 0.0,
        fused_output_scale: float = 1.0,
    ) -> Value:
        out = _activated(x.op(type_, Y=y, axis=axis), fuse_activation, fuse_alpha, fuse_beta)
        return out if fused_output_scale == 1 else out * fused_output_scale

    return arithmetic


for _type in _CONVOLUTIONS:
    expansion(f"fused_{_type}")(_convolution_of_onednn(_type))
for _type in ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div"):
    expansion(f"fused_{_type}")(_arithmetic_of_onednn(_type))


@expansion("conv2d_fusion", outputs=["Output", "Outputs"])
@expansion(outputs=["Output", "Outputs"])
def fused_conv2d_add_act(
    input: Value,
    filter: Value,
    bias: Value | None = None,
    residual_data: Value | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
    activation: str = "relu",
    fuse_alpha: float = 0.0,
    split_channels: Sequence[int] = (),
) -> tuple[Value, list[Value] | None]:
    """Unlike a plain convolution's, its filter has the channels last if the images do."""
    is_last = data_format == "NHWC"
    out = _convolved(
        "conv2d", input, filter.op("transpose2", axis=[0, 3, 1, 2]) if is_last else filter, bias, residual_data,
        strides=strides, paddings=paddings, dilations=dilations, groups=groups, padding_algorithm=padding_algorithm,
        data_format="NHWC" if is_last else "NCHW",
    )  # fmt: skip
    out = _activated(out, activation, fuse_alpha if activation == "leaky_relu" else 0.0)
    bounds = itertools.pairwise([0, *itertools.accumulate(split_channels)])
    parts = [out.op("slice", "Input", axes=[3 if is_last else 1], starts=[low], ends=[high]) for low, high in bounds]
    return out, parts or None


@expansion(ignores=["ReserveSpace"])
def fused_gemm_epilogue(
    x: Value, y: Value, bias: Value, *, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> Value:
    """cuBLAS, which runs it, approximates `gelu`."""
    out = x.op("matmul_v2", Y=y, trans_x=trans_x, trans_y=trans_y) + bias
    return _activated(out, "gelu_tanh" if activation == "gelu" else activation)


@expansion()
def fc(
    input: Value,
    w: Value,
    bias: Value | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Value:
    if padding_weights:  # by four rows and columns, for the CPU's cache
        w = w.op("slice", "Input", axes=[0, 1], starts=[0, 0], ends=[-4, -4])
    out = input.op("mul", Y=w, x_num_col_dims=in_num_col_dims)
    return _activated(out + bias.reshape(-1) if bias else out, activation_type)


def _normalised(x: Value, scale: Value | None, bias: Value | None, epsilon: float, begin_norm_axis: int) -> Value:
    slots = {"X": x, "Scale": scale, "Bias": bias}
    return x.builder.add("layer_norm", slots, x.known_dtype, "Y", epsilon=epsilon, begin_norm_axis=begin_norm_axis)


@expansion(ignores=["Mean", "Variance"])
def fused_fc_elementwise_layernorm(
    x: Value,
    w: Value,
    y: Value,
    bias0: Value | None = None,
    scale: Value | None = None,
    bias1: Value | None = None,
    *,
    x_num_col_dims: int = 1,
    activation_type: str = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    out = fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type)
    return _normalised(out + y, scale, bias1, epsilon, begin_norm_axis)


@expansion(outputs=["Y"], ignores=["BiasDropoutResidualOut", "DropoutMaskOut", "LnMean", "LnVariance"])
def fused_bias_dropout_residual_layer_norm(
    x: Value,
    residual: Value,
    bias: Value | None = None,
    ln_scale: Value | None = None,
    ln_bias: Value | None = None,
    *,
    dropout_rate: float = 0.5,
    dropout_implementation: str = "downgrade_in_infer",
    ln_epsilon: float = 1e-5,
) -> Value:
    kept = (x + bias if bias else x).op(
        "dropout", dropout_prob=dropout_rate, dropout_implementation=dropout_implementation
    )
    return _normalised(residual + kept, ln_scale, ln_bias, ln_epsilon, len(x.shape) - 1)
