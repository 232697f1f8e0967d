"""Writes ops on complex tensors as ops on their real and imaginary parts, since TensorRT has no complex numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trtx import Converter, Op, TrtxError
from trtx.ext import Moves, is_float
from trtx_paddle._expansions import EXPANSIONS
from trtx_paddle._expansions.formulas import atan2
from trtx_paddle._program import DTYPES, VAR_TYPES
from trtx_paddle._value import BOOL, Builder, Value

_PART_TYPES = {VAR_TYPES["complex64"]: VAR_TYPES["float32"], VAR_TYPES["complex128"]: VAR_TYPES["float64"]}
_TYPE_ATTRIBUTES = ("dtype", "in_dtype", "out_dtype")
COMPLEX_OPS = {"angle", "as_complex", "as_real", "complex", "conj", "fft_c2c", "fft_c2r", "fft_r2c", "imag", "real"}
# These, like the ops that only move elements, treat each part by itself. Some add a real number, which is named here.
_LINEAR = {
    **dict.fromkeys(("cast", "cumsum", "elementwise_add", "elementwise_sub", "mean", "overlap_add", "reduce_mean")),
    **dict.fromkeys(("reduce_sum", "sum", "where", "fill_zeros_like", "assign_value", "set_value")),
    **dict.fromkeys(("fill_any_like", "fill_constant", "pad3d"), "value"),
    "pad": "pad_value",
    "scale": "bias",
}
_PRODUCTS = ("bmm", "einsum", "elementwise_mul", "matmul", "matmul_v2")
_MEASURES = ("shape", "size")


class _Parts(NamedTuple):
    real: Value
    imag: Value

    def times(self, other: _Parts) -> _Parts:
        return _Parts(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def conjugate(self) -> _Parts:
        return _Parts(self.real, self.imag * -1)

    def squared_length(self) -> Value:
        return self.real * self.real + self.imag * self.imag


def _stacked(z: _Parts) -> Value:
    return z.real.builder.add("stack", {"X": z}, z.real.known_dtype, "Y", axis=-1)


def _unstacked(pairs: Value, axis: int) -> _Parts:
    window = {"axes": [axis], "decrease_axis": [axis]}
    return _Parts(*(pairs.op("slice", "Input", starts=[at], ends=[at + 1], **window) for at in (0, 1)))


def _quotient(x: _Parts, y: _Parts) -> _Parts:
    """The divisor is scaled first, so that its square neither overflows nor vanishes."""
    scale = y.real.op("abs") + y.imag.op("abs")
    unit = _Parts(y.real / scale, y.imag / scale)
    divisor = unit.squared_length() * scale
    return _Parts(*(part / divisor for part in x.times(unit.conjugate())))


def _exp(z: _Parts) -> _Parts:
    length = z.real.op("exp")
    return _Parts(length * z.imag.op("cos"), length * z.imag.op("sin"))


_FORMULAS: dict[str, Callable[..., Value | _Parts]] = {
    "abs": lambda z: z.squared_length().op("sqrt"),
    "angle": lambda z: atan2(z.imag, z.real),
    "as_real": _stacked,
    "complex": lambda x, y: _Parts(x.real + y.imag, y.real + x.imag),  # adding the zeros broadcasts them
    "conj": _Parts.conjugate,
    "elementwise_div": _quotient,
    "exp": _exp,
    "imag": lambda z: z.imag,
    "log": lambda z: _Parts(z.squared_length().op("log") * 0.5, atan2(z.imag, z.real)),
    "pd_op.divide": _quotient,
    "real": lambda z: z.real,
    "square": lambda z: z.times(z),
}


def _is_real(value: Value) -> bool:
    return value.known_dtype is not None and is_float(value.known_dtype)


def _named_type(attrs: Mapping[str, Any]) -> np.dtype[Any] | None:
    """The type of the result, where an attribute gives it."""
    number = attrs.get("out_dtype", attrs.get("dtype"))
    return DTYPES.get(number) if isinstance(number, int) else None


def _attributes_of_parts(op: Op) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each with its share of the numbers that the op adds or fills in."""
    real, imag = dict[str, Any](op.attrs), dict[str, Any](op.attrs)
    if number := _LINEAR.get(op.type):
        imag[number] = 0.0
        imag.pop("str_value", None)
    if values := real.get("values"):
        pairs = [value if isinstance(value, list) else [value, 0.0] for value in values]
        real["values"], imag["values"] = map(list, zip(*pairs, strict=True))
    return real, imag


class Splitter:
    """Takes a program's ops in order.

    Each complex result is also joined again under its own name. That stays in the graph only if something needs it
    whole, as a model's output does.
    """

    def __init__(self, builder: Builder, converters: Mapping[str, Converter], label: str) -> None:
        self._builder, self._converters, self._label = builder, converters, label
        self._known: dict[str, _Parts] = {}

    def concerns(self, op: Op) -> bool:
        """A loop or a branch takes tensors whole, and an op that no package offers is reported with the others."""
        makes = (dtype := _named_type(op.attrs)) is not None and dtype.kind == "c"
        converter = self._converters.get(op.type)
        computes = not converter.schema.regions if converter else op.type in EXPANSIONS
        return op.type in COMPLEX_OPS or (computes and (makes or any(map(self._is_complex, op.reads))))

    def split(self, op: Op) -> list[Op]:
        """The ops that stand for it."""
        builder, names = self._builder, op.outputs.get("Out") or next(iter(op.outputs.values()))
        results = self._by_formula(op) or self._by_parts(op, len(names))
        for name, result in zip(names, results, strict=True):
            if isinstance(result, _Parts):
                self._known[name] = result
                builder.emit(Op("as_complex", {"X": _stacked(result).name}, {"Out": name}))
            else:
                builder.emit(Op("assign", {"X": result.name}, {"Out": name}))
        return builder.take()

    def _is_complex(self, name: str) -> bool:
        return name in self._known or (name in self._builder.types and self._builder.types[name].dtype.kind == "c")

    def _parts(self, name: str) -> _Parts:
        value = self._builder.value(name)
        if not self._is_complex(name):
            return _Parts(value, value.op("fill_zeros_like"))
        if name not in self._known:
            pairs = value.op("as_real", "X", "Out", np.finfo(value.dtype).dtype)
            self._known[name] = _unstacked(pairs, len(value.shape))
        return self._known[name]

    def _by_formula(self, op: Op) -> list[Value | _Parts] | None:
        """For an op that mixes the parts."""
        if op.type == "as_complex":
            pairs = self._builder.value(op.reads[0])
            return [_unstacked(pairs, len(pairs.shape) - 1)]
        if op.type in _PRODUCTS and len(op.reads) == 2:
            return [self._product(op)]
        if op.type.startswith("fft_"):
            return [self._transformed(op)]
        if op.type in _MEASURES:
            return [self._copy(op, [self._parts(op.reads[0]).real], 1)[0]]
        if op.type == "conj" and not self._is_complex(op.reads[0]):
            return [self._builder.value(op.reads[0])]
        if op.type not in _FORMULAS or op.attrs.get("axis", -1) != -1:
            return None
        return [_FORMULAS[op.type](*(self._parts(op.inputs[slot][0]) for slot in sorted(op.inputs)))]

    def _product(self, op: Op) -> _Parts:
        (a, b), (c, d) = map(self._parts, op.reads)
        ac, bd, ad, bc = (self._copy(op, pair, 1)[0] for pair in ((a, c), (b, d), (a, d), (b, c)))
        return _Parts(ac - bd, ad + bc)

    def _transformed(self, op: Op) -> Value | _Parts:
        x = self._parts(op.reads[0])
        inputs = {"X": x.real.name} if op.type == "fft_r2c" else {"Real": x.real.name, "Imag": x.imag.name}
        slots = ["Out"] if op.type == "fft_c2r" else ["Real", "Imag"]
        results = {slot: self._builder.fresh(x.real.known_dtype) for slot in slots}
        self._builder.emit(Op(op.type, inputs, {slot: one.name for slot, one in results.items()}, op.attrs))
        return results["Out"] if "Out" in results else _Parts(*results.values())

    def _by_parts(self, op: Op, count: int) -> list[Value | _Parts]:
        """For an op that treats each part by itself."""
        if op.type not in _LINEAR and not (op.type in self._converters and self._converters[op.type].trait(Moves)):
            raise TrtxError(
                f"{self._label} has {op} on complex numbers, which trtx does not convert. Export the model with that "
                "step written on their real and imaginary parts."
            )
        operands = [self._operand(op, slot, name) for slot, names in op.inputs.items() for name in names]
        real, imag = (
            self._copy(replace(op, attrs=attrs), [parts[index] for parts in operands], count)
            for index, attrs in enumerate(_attributes_of_parts(op))
        )
        if (dtype := _named_type(op.attrs)) is None or dtype.kind == "c":
            return list(map(_Parts, real, imag))
        return [real[0].op("logical_or", Y=imag[0])] if dtype == BOOL else list(real)

    def _operand(self, op: Op, slot: str, name: str) -> _Parts:
        """Real data has no imaginary part, while an index or a factor serves both parts."""
        value = self._builder.value(name)
        is_data = self._is_complex(name) or op.type == "cast" or _is_real(value)
        return self._parts(name) if is_data and slot != "ScaleTensor" else _Parts(value, value)

    def _copy(self, op: Op, operands: Sequence[Value], count: int) -> list[Value]:
        """The op on other operands, which are real."""
        attrs: dict[str, Any] = dict(op.attrs)
        attrs |= {name: _PART_TYPES.get(attrs[name], attrs[name]) for name in _TYPE_ATTRIBUTES if name in attrs}
        if (dtype := _named_type(attrs)) is None:
            dtype = next((one.dtype for one in operands if _is_real(one)), None)
        results, names = [self._builder.fresh(dtype) for _ in range(count)], (one.name for one in operands)
        inputs = {slot: [next(names) for _ in given] for slot, given in op.inputs.items()}
        slot = "Out" if "Out" in op.outputs else next(iter(op.outputs))
        self._builder.emit(Op(op.type, inputs, {slot: [one.name for one in results]}, attrs))
        return results
