"""Each false trait is planted alone on a real converter. A scan must name it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from trtx import hookimpl
from trtx.ext import (
    NO_LARGER,
    WITHIN_ONE,
    Affine,
    Apart,
    Carries,
    Competes,
    Computes,
    Fills,
    Measures,
    Moves,
    Operator,
    Peak,
    Pointwise,
    Rectifies,
    Registry,
    ScaleAndShift,
    Weighted,
    accepted,
    forms,
    installed,
)
from trtx_scan import scan


def without_shift(x, scale_tensor, *, scale):
    one = np.ones([1] * x.ndim)
    return None if scale_tensor or x.dtype.kind != "f" else ScaleAndShift("X", one * scale, one * 0)


def spoiled(op, change):
    read = installed().converters[op].trait(Weighted).read

    def wrong(*inputs, **attrs):
        filter = read(*inputs, **accepted(read, attrs))
        return filter and replace(filter, **change(filter))

    return Weighted(wrong)


def reversed_outputs(filter):
    """Its slots undo the mistake, so that only new weights show it."""
    return {
        "weights": filter.weights[:, ::-1],
        "slots": lambda weights, bias: filter.slots(None if weights is None else weights[:, ::-1], bias),
    }


def doubling_slots(filter):
    return {"slots": lambda weights, bias: filter.slots(None if weights is None else 2 * weights, bias)}


FALSE = [
    ("leaky_relu", [NO_LARGER], "Peak", "reaches"),
    ("asinh", [Peak(lambda x: 10)], "Peak", "reaches"),
    ("norm", [WITHIN_ONE], "Peak", "Norm reaches"),
    ("dequantize_linear", [], 'numerics="bounded"', "needs a Peak"),
    ("tanh", [Moves()], "Moves", "in no input"),
    ("slice", [Moves(keeps_all=True)], "Moves", "in no result"),
    ("pad", [Fills(lambda x, value: [0])], "Fills", "in no input"),
    ("tanh", [Measures()], "Measures", "changes with"),
    ("softmax", [Pointwise()], "Pointwise", "other elements"),
    ("tril_triu", [Pointwise()], "Pointwise", "its position"),
    ("cumsum", [Apart.but(lambda x: ())], "Apart", "changes other positions"),
    ("elementwise_sub", [Operator("+")], "Operator", "x + y"),
    ("scale", [Affine(without_shift)], "Affine", "source * scale + shift"),
    ("conv2d", [spoiled("conv2d", doubling_slots)], "Weighted", "Filter.slots"),
    ("conv2d", [spoiled("conv2d", reversed_outputs)], "Weighted", "axes of Filter.weights"),
    ("conv2d", [spoiled("conv2d", lambda _: {"meets_zeros": False})], "Weighted", "meets_zeros"),
    ("conv2d", [Carries(keeps_all=False), spoiled("conv2d", lambda _: {"skips": False})], "Carries", "Filter.skips"),
    ("sigmoid", [Carries()], "Carries", "depends on it but is finite"),
    ("cumsum", [Carries()], "Carries", "keeps_all"),
    ("batch_norm", [Carries(), Peak(lambda *inputs: None)], "Carries", "at variance"),
    ("relu6", [Rectifies()], "Rectifies", "is 6.0 there"),
    ("elu", [Rectifies()], "Rectifies", "every negative number"),
    ("softmax", [Competes(lambda x: 0)], "Competes", "part of its row"),
    ("relu6", [forms.unary("fmaxf({0}, 0.f)"), Peak(lambda x: 6)], "Computes", "its Formula is not"),
    ("silu", [forms.unary("{0} / (1.f + exp(-{0}))")], "Computes", "cannot hold exp"),
    ("transpose2", [Computes(lambda x: forms.Reshape("X"))], "Computes", "its Reshape is not"),
]


@pytest.mark.parametrize(("op", "traits", "name", "text"), FALSE, ids=[f"{row[0]}-{row[3]}" for row in FALSE])
def test_scan_names_a_false_trait(op, traits, name, text):
    wrong = replace(installed().converters[op], traits=tuple(traits), overrides=installed().package_of[op])
    registry = Registry({"planted": SimpleNamespace(trtx_converters=hookimpl(lambda: [wrong]))})
    report = scan(op, device="simulator", registry=registry, precisions=["fp16"], shrink_seconds=0)
    assert report.status == "failed"
    assert report.message.startswith(f"Its declaration {name} is false for ")
    assert text in report.message
    assert f'type = "{op}"' in report.toml
