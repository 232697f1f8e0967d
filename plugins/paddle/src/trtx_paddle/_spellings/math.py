"""Element-wise ops, activations, reductions and quantisation."""

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil celu cos cosh elu erf exp expm1 floor gelu log log10 log1p
    log2 log_softmax logical_not logit logsigmoid p_norm reciprocal relu relu6 rsqrt selu sigmoid sign silu sin sinh
    softmax softplus softsign sqrt square stanh swish tan tanh tanh_shrink trunc
"""
_BINARY = """
    bitwise_and bitwise_or bitwise_xor elementwise_pow greater_equal greater_than less_equal less_than
    logical_and logical_or logical_xor
"""
_ELEMENTWISE = {
    "add": "add", "subtract": "sub", "multiply": "mul", "remainder": "mod", "maximum": "max",
    "minimum": "min", "floor_divide": "floordiv", "fmax": "fmax", "fmin": "fmin",
}  # fmt: skip
_REDUCTIONS = {
    "all": "all", "any": "any", "max": "max", "amax": "max", "mean": "mean", "min": "min", "amin": "min",
    "prod": "prod",
}  # fmt: skip
_LINEAR_QUANTISATION = "(X, Scale, ZeroPoint, _, _) -> Y, OutState, OutAccum, OutScale"

SPELLINGS = {
    **{name: f"{name}(X)" for name in _UNARY.split()},
    **{name: f"{name}(X, Y)" for name in _BINARY.split()},
    **{name: f"elementwise_{classic}(X, Y)" for name, classic in _ELEMENTWISE.items()},
    **{name: f"reduce_{op}(X, @dim[]); dim=axis, keep_dim=keepdim" for name, op in _REDUCTIONS.items()},
    **{name: f"{name}_v2(X)" for name in ("isfinite", "isinf", "isnan")},
    "add_n": "sum(X)",
    **{name: f"{name}(X)" for name in ("fft_c2c", "fft_c2r", "fft_r2c")},
    "argmax": "arg_max(X, @axis)",
    "argmin": "arg_min(X, @axis)",
    "atan2": "atan2(X1, X2)",
    "clip": "clip(X, @min, @max)",
    "complex": "complex(X, Y)",
    "cumsum": "cumsum(X, @axis)",
    "dist": "dist(X, Y)",
    "increment": "increment(X); step=value",
    "divide": "pd_op.divide(X, Y)",
    "equal": "equal(X, Y); exact=True",
    "not_equal": "not_equal(X, Y); exact=True",
    "frobenius_norm": "frobenius_norm(X, @dim[])",
    "heaviside": "elementwise_heaviside(X, Y)",
    "hardshrink": "hard_shrink(X); inclusive=True",
    "hardsigmoid": "hard_sigmoid(X)",
    "hardswish": "hard_swish(X)",
    "hardtanh": "brelu(X)",
    "inverse": "inverse(Input) -> Output",
    "kthvalue": "kthvalue(X) -> Out, Indices",
    "leaky_relu": "leaky_relu(X); alpha=negative_slope",
    "lerp": "lerp(X, Y, Weight)",
    "logsumexp": "logsumexp(X)",
    "mean_all": "mean(X)",
    "mish": "mish(X); threshold=lambda",
    "pow": "pow(X); factor=y",
    "prelu": "prelu(X, Alpha)",
    "rint": "round(X); half_to_even=True",
    "round": "round(X); half_to_even=True",
    "rrelu": "rrelu(X) -> Out, Noise",
    "scale": "scale(X, @scale)",
    "softshrink": "softshrink(X); lambda=threshold",
    "sum": "reduce_sum(X, @dim[]); keep_dim=keepdim, out_dtype=dtype",
    "swiglu": "swiglu(X, Y)",
    "thresholded_relu": "thresholded_relu(X)",
    "dequantize_linear": f"dequantize_linear{_LINEAR_QUANTISATION}",
    "quantize_linear": f"quantize_linear{_LINEAR_QUANTISATION}",
    "fake_channel_wise_quantize_dequantize_abs_max": (
        "fake_channel_wise_quantize_dequantize_abs_max(X) -> Out, OutScale"
    ),
    "fake_quantize_dequantize_abs_max": "fake_quantize_dequantize_abs_max(X) -> Out, OutScale",
    "fake_quantize_dequantize_moving_average_abs_max": (
        "fake_quantize_dequantize_moving_average_abs_max(X, InScale, _, _) -> Out, OutScale, OutState, OutAccum"
    ),
    "moving_average_abs_max_scale": "moving_average_abs_max_scale(X, _, _) -> Out, OutScale, OutState, OutAccum",
}
