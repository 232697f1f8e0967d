"""The sum op, which adds any number of tensors of one shape."""

from pathlib import Path

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, converter, hookimpl
from trtx.ext import Carries, Computes, Peak, Pointwise, forms, is_float


def sum_reference(x: list[Array]) -> Array:
    if any(term.shape != x[0].shape for term in x):
        raise ValueError(f"its inputs must have one shape, not {' and '.join(str(list(term.shape)) for term in x)}")
    total = np.sum(x, axis=0, dtype=x[0].dtype if x[0].dtype.kind in "iu" else np.float64)
    return np.asarray(total, x[0].dtype)


def sum_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = draw.shape(), draw.choice("float32", "int32", "int64")
    makers = [draw.tensor, *(draw.choice(draw.tensor, draw.weight) for _ in range(draw.integer(0, 4)))]
    return {"x": [make(shape, dtype, low=-8, high=8, step=0.125 if dtype == "float32" else 1) for make in makers]}


def _form(x: list[TensorType]) -> forms.Formula | None:
    """Constants are named by their slot too, since each naming stands for the slot's next tensor."""
    text = " + ".join(f"{{{index}}}" for index in range(len(x)))
    return forms.Formula(text, ["X"] * len(x)) if all(is_float(term.dtype) for term in x) else None


@converter(
    "sum",
    reference=sum_reference,
    examples=sum_examples,
    traits=[Pointwise(), Carries(), Peak(lambda x: sum(x)), Computes(_form)],
)
def sum_(net: Net, x: list[Tensor]) -> Tensor:
    first = x[0]
    for term in x[1:]:
        net.require(term.ndim == first.ndim, "its inputs must have one shape")
        for size, other in zip(first.sizes, term.sizes, strict=True):
            net.require(net.equal(size, other), "its inputs must have one shape")
    if len(x) <= 2 or not first.is_float:
        return _in_pairs(x)
    # In fp16, each partial sum would be rounded, and might overflow.
    return _in_pairs([term.to(np.float32) for term in x]).to(first.dtype)


def _in_pairs(terms: list[Tensor]) -> Tensor:
    """Along a chain of additions, TensorRT would infer each dynamic shape more slowly than the last."""
    half = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _in_pairs(terms[:half]) + _in_pairs(terms[half:])


@hookimpl
def trtx_converters() -> list[Converter]:
    return [sum_]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
