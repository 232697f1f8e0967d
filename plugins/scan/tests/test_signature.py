"""Ops with no description."""

from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest

from trtx import Array, Unsupported, converter, hookimpl, trt
from trtx.ext import Registry
from trtx_scan import scan

Unary, Reduce = trt.UnaryOperation, trt.ReduceOperation


def scanned(reference, convert, examples=30, **options):
    toy = converter("toy", reference=reference)(convert)
    registry = Registry({"toys": SimpleNamespace(trtx_converters=hookimpl(lambda: [toy]))})
    return scan("toy", examples=examples, device="simulator", registry=registry, shrink_seconds=0, **options)


def steps(x: Array, *, scale: float = 0.7) -> Array:
    return np.floor(x * scale)


def total(x: Array, *, axis: int = 0) -> Array:
    return x.sum(axis, np.float64)


def signed(x: Array, *, side: Literal["plus", "minus"] = "plus", double: bool = False) -> Array:
    return x * (1 + double) * (1 if side == "plus" else -1)


def only_matrices(net, x):
    rows, columns = x.sizes
    return (x * 2).reshape([rows, columns])


def only_static(net, x):
    if -1 in x.shape:
        raise Unsupported("its sizes must be fixed")
    return x * 2


RIGHT = {
    "jumps": (steps, lambda net, x, scale: net.unary(x * scale, Unary.FLOOR)),
    "poles": (lambda x, y: 1 / (x * x - y), lambda net, x, y: 1 / (x * x - y)),
    "half the line": (lambda x: np.log(x), lambda net, x: net.unary(x, Unary.LOG)),
    "axis": (total, lambda net, x, axis: net.reduce(x, Reduce.SUM, [axis])),
    "one rank": (lambda x: x * 2, only_matrices),
    "declines": (lambda x: x * 2, only_static),
}
WRONG = {
    "float": (steps, lambda net, x: net.unary(x * 0.7, Unary.FLOOR)),
    "bool": (signed, lambda net, x, side: x if side == "plus" else -x),
    "literal": (signed, lambda net, x, double: x * (1 + double)),
    "negative axis": (total, lambda net, x, axis: net.layer(net.raw.add_reduce(x.raw, Reduce.SUM, 1 << axis, False))),
    "crash": (lambda x: x * 2, lambda net, x: x.doubled()),
    "no result": (lambda x: x * 2, lambda net, x: None),
    "dynamic": (lambda x: x * 2, lambda net, x: x * np.full(x.shape, 2.0)),
}


@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_converter_passes(kind):
    report = scanned(*RIGHT[kind])
    assert (report.status, report.described) == ("passed", False), f"{report.message}\n{report.toml}"


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_converter_fails(kind):
    assert scanned(*WRONG[kind], examples=100).status == "failed"


def softplus(x):
    return np.logaddexp(0, x)


def in_float64(formula):
    return lambda x: formula(x.astype(np.float64))


def hypot(net, x):
    return net.unary(x * x + 1, Unary.SQRT)


WRONG_WHEN_LARGE = {
    "below -20": (lambda x: x * 0.5, lambda net, x: net.maximum(x, -20) * 0.5),
    "small beside large": (lambda x: np.maximum(x, -1), lambda net, x: net.where(x < -20, -1.25, net.maximum(x, -1))),
    "above 2000": (lambda x: -x, lambda net, x: -net.minimum(x, 2000)),
    "overflows": (softplus, lambda net, x: net.unary(net.unary(x, Unary.EXP) + 1, Unary.LOG)),
}
RIGHT_WHEN_LARGE = {
    "square overflows": (lambda x: x / np.sqrt(x * x + 1), lambda net, x: x / hypot(net, x)),
    "steps cancel": (lambda x: np.sqrt(x * x + 1) - x, lambda net, x: hypot(net, x) - x),
    "inputs cancel": (lambda x, y: x * 0.7 - y * 0.3, lambda net, x, y: x * 0.7 - y * 0.3),
    "periodic": (in_float64(lambda x: np.sin(x * 0.7)), lambda net, x: net.unary(x * 0.7, Unary.SIN)),
    "grows": (in_float64(lambda x: np.exp(x * 0.3)), lambda net, x: net.unary(x * 0.3, Unary.EXP)),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("kind", WRONG_WHEN_LARGE)
def test_a_fault_at_large_values_is_found(kind, precision):
    assert scanned(*WRONG_WHEN_LARGE[kind], examples=100, precisions=[precision]).status == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("kind", RIGHT_WHEN_LARGE)
def test_large_values_raise_no_false_alarm(kind):
    report = scanned(*RIGHT_WHEN_LARGE[kind], examples=60, precisions=["fp16", "fp32", "bf16"])
    assert report.status == "passed", f"{report.message}\n{report.toml}"


def needs_a_list(x: Array, *, paddings: list[int]) -> Array:
    return x


@pytest.mark.parametrize(
    ("reference", "reason"),
    [(needs_a_list, "'paddings' has no default"), (lambda: 1, "no required input"), (lambda x, at: x[at], "rejects")],
)
def test_an_op_that_cannot_be_guessed_is_not_scanned(reference, reason):
    report = scanned(reference, lambda net, *inputs: inputs[0], examples=3)
    assert report.status == "not_scanned"
    assert reason in report.message
