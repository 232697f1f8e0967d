"""Ops that pass a tensor on, change its type, or tell its size."""

import math
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, converter
from trtx.ext import NO_LARGER, Carries, Computes, Copies, Counts, Measures, Moves, Pointwise, forms, is_float
from trtx_shape._arguments import SAME_ELEMENTS, TYPE_LIMITS, VAR_TYPES, any_tensor, any_type, layer_type, numpy_type


def copy_reference(x: Array) -> Array:
    return x


def _copy(op: str) -> Converter:
    return converter(
        op,
        reference=copy_reference,
        examples=lambda draw: {"x": any_tensor(draw)},
        traits=[Pointwise(), Moves(keeps_all=True), SAME_ELEMENTS, Copies()],
    )(lambda net, x: x)


def print_reference(
    x: Array,
    *,
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
    is_forward: bool = True,
) -> Array:
    return x


@converter(
    "print",
    reference=print_reference,
    slots={"x": "In"},
    examples=lambda draw: {"x": any_tensor(draw, 1)},
    limits="It passes its input on, and prints nothing.",
    traits=[Pointwise(), Moves(keeps_all=True), Computes(lambda x: forms.Reshape("In"))],
)
def print_(net: Net, x: Tensor) -> Tensor:
    return x


def kept_share(dropout_prob: float, dropout_implementation: str) -> float:
    """What dropout multiplies by in inference, which is how Paddle's predictor runs it whatever `is_test` says."""
    if dropout_implementation not in ("downgrade_in_infer", "upscale_in_train"):
        raise ValueError(f"{dropout_implementation!r} is neither 'downgrade_in_infer' nor 'upscale_in_train'")
    return 1.0 if dropout_implementation == "upscale_in_train" else 1.0 - dropout_prob


def dropout_reference(
    x: Array,
    seed_tensor: Array | None = None,
    *,
    dropout_prob: float = 0.5,
    dropout_implementation: str = "downgrade_in_infer",
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
) -> Array:
    return np.asarray(x * kept_share(dropout_prob, dropout_implementation), x.dtype)


def _dropout_examples(draw: Draw) -> dict[str, object]:
    downgrades = draw.boolean()
    return {
        "x": draw.tensor(draw.shape(2 if downgrades else 0)),  # Paddle downgrades only from rank 2
        "dropout_prob": draw.choice(0.5, 0.0, 0.1, 1.0),
        "dropout_implementation": "downgrade_in_infer" if downgrades else "upscale_in_train",
        "is_test": True,
    }


def _dropout_form(*inputs: TensorType | None, dropout_prob: float, dropout_implementation: str) -> forms.Form:
    share = kept_share(dropout_prob, dropout_implementation)
    return forms.Reshape("X") if share == 1 else forms.Formula("{0} * {1}", ["X", share])


@converter(
    "dropout",
    reference=dropout_reference,
    ignores=("Mask",),
    examples=_dropout_examples,
    traits=[Pointwise(), Carries(), NO_LARGER, Computes(_dropout_form)],
)
def dropout(
    net: Net, x: Tensor, seed_tensor: Tensor | None = None, *, dropout_prob: float, dropout_implementation: str
) -> Tensor:
    share = kept_share(dropout_prob, dropout_implementation)
    return x if share == 1 else x * share


def cast_reference(x: Array, *, out_dtype: int, in_dtype: int = -1) -> Array:
    return x.astype(numpy_type(out_dtype))


def _cast_examples(draw: Draw) -> dict[str, object]:
    source = any_type(draw)
    bounds: dict[str, Any] = {"low": -300, "high": 300, "step": 0.25} if source == "float32" else {}
    x = draw.tensor(draw.shape(), source, **bounds)
    return {"x": x, "in_dtype": VAR_TYPES[source], "out_dtype": VAR_TYPES[any_type(draw)]}


def _cast_form(x: TensorType, *, out_dtype: int) -> forms.Formula | None:
    fits = is_float(x.dtype) or x.dtype == np.uint8
    return forms.Formula("{0}", ["X"]) if fits and is_float(numpy_type(out_dtype)) else None


# Wide, since rounding can carry a float over an integer, and an integer can lie beyond fp16's range.
@converter(
    "cast",
    reference=cast_reference,
    wide=("X",),
    examples=_cast_examples,
    limits=TYPE_LIMITS,
    traits=[Pointwise(), Carries(), NO_LARGER, Computes(_cast_form), Counts(lambda x: forms.Exact("{0}", ["X"]))],
)
def cast(net: Net, x: Tensor, *, out_dtype: int) -> Tensor:
    return x.to(layer_type(net, out_dtype))


def shape_reference(input: Array, *, dtype: int = VAR_TYPES["int32"]) -> Array:
    return np.array(input.shape, numpy_type(dtype))


# Measuring needs no precision, so "bounded" keeps a wish for fp32 from spreading to the tensor that is measured.
@converter(
    "shape",
    reference=shape_reference,
    numerics="bounded",
    examples=lambda draw: {"input": any_tensor(draw, 1)},
    traits=[Measures()],
)
def shape(net: Net, x: Tensor, *, dtype: int) -> Tensor:
    sizes = net.layer(net.raw.add_shape(x.raw)) if -1 in x.shape else net.vector(x.shape)
    return sizes.to(layer_type(net, dtype))


def size_reference(input: Array) -> Array:
    return np.array(input.size, np.int64)


@converter(
    "size",
    reference=size_reference,
    numerics="bounded",
    examples=lambda draw: {"input": any_tensor(draw)},
    traits=[Measures()],
)
def size(net: Net, x: Tensor) -> Tensor:
    return net.vector([math.prod(x.sizes)]).reshape([])


CONVERTERS = [_copy("assign"), _copy("share_data"), print_, dropout, cast, shape, size]
