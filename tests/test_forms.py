"""Each op's form gives what its reference gives, also where sizes are hidden from it."""

import ctypes
import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from trtx import Graph, Op, TensorType, TrtxError
from trtx.ext import Computes, Counts, balance_filter, forms, installed, round_filter
from trtx_scan._draw import Drawer
from trtx_scan._example import Example
from trtx_scan._forms import form_faults
from trtx_scan._program import draw_program
from trtx_scan._values import Discard

CONVERTERS = {op: converter for op, converter in installed().converters.items() if converter.trait(Computes)}
INTRINSICS = """
#include <cmath>
#define __expf expf
#define __logf logf
float rsqrtf(float x) { return 1 / sqrtf(x); }
float __fdividef(float x, float y) { return x * (fabsf(y) > 0x1p126f ? 0 : 1 / y); }
float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
"""


def drawn(converter, count):
    """Examples from the op's own description."""
    for seed in range(count):
        try:
            program = draw_program(converter, Drawer(random.Random(seed).randrange, ["fp32"], seed))
        except Discard:
            continue
        constants = {name for name, tensor in program.tensors.items() if tensor.constant}
        yield example_of(
            Op(converter.op, program.slots, program.output_slots(), program.attrs), program.values, constants
        )


def example_of(op, values, constants=()):
    inputs = {name: TensorType(x.dtype, x.shape) for name, x in values.items() if name not in constants}
    return Example(Graph(inputs, [op], op.writes, {name: values[name] for name in constants}), values, installed())


def hidden(example, hides):
    types = {
        name: TensorType(one.dtype, [-1 if hides() else size for size in one.shape])
        for name, one in example.graph.inputs.items()
    }
    graph = example.graph
    return replace(example, graph=Graph(types, graph.ops, graph.outputs, graph.weights))


def form_of(example):
    return example.ask(example.trait(Computes).read)


def count_true_forms(examples):
    coin, count = random.Random(0), 0
    for example in examples:
        with np.errstate(all="ignore"):
            try:
                usual = example.results()
            except TrtxError:
                continue
            for one in (example, hidden(example, lambda: coin.random() < 0.5), hidden(example, lambda: True)):
                assert not list(form_faults(one, one.trait(Computes), usual)), (one.op.attrs, one.graph.inputs)
                count += form_of(one) is not None
    return count


@pytest.mark.parametrize("op", CONVERTERS)
def test_form_holds_on_the_examples_of_its_op(op):
    assert count_true_forms(drawn(CONVERTERS[op], 40)) >= 3


def image(pick):
    shape = [1, 2, pick.randint(1, 11), pick.randint(1, 11)]
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def odd_pool(pick):
    """Its windows may overhang, or hold only padding."""
    attrs = {
        "pooling_type": pick.choice(["max", "avg", "avg"]),
        "ksize": [pick.randint(1, 4)] * 2,
        "strides": [pick.randint(1, 3)] * 2,
        "paddings": [pick.randint(0, 2), pick.randint(0, 2)] * 2,
        "ceil_mode": pick.random() < 0.5,
        "exclusive": pick.random() < 0.4,
    }
    return example_of(Op("pool2d", {"X": "x"}, {"Out": "y"}, attrs), {"x": image(pick)})


def odd_resize(pick):
    """It may have both a scale and a size, and sizes that are no constants."""
    method, legacy = pick.choice(["nearest", "bilinear"]), pick.random() < 0.3
    scale = pick.choice([0.0, 0.5, 0.7, 1.1, 1.25, 1.5, 2.0, 2.3, 3.0])
    attrs = {
        "interp_method": method,
        "scale": scale if legacy else [scale, scale] if scale else [],
        "align_corners": pick.random() < 0.3,
        "align_mode": pick.randint(0, 1),
        "paddle3": pick.random() < 0.5,
    }
    inputs, values = {"X": "x"}, {"x": image(pick)}
    if not scale or pick.random() < 0.3:
        inputs[pick.choice(["OutSize", "SizeTensor"])] = "size"
        values["size"] = np.array([pick.randint(1, 9), pick.randint(1, 9)], np.int32)
    return example_of(Op(f"{method}_interp{'' if legacy else '_v2'}", inputs, {"Out": "y"}, attrs), values)


@pytest.mark.parametrize("make", [odd_pool, odd_resize])
def test_form_holds_on_odd_geometry(make):
    assert count_true_forms(make(random.Random(seed)) for seed in range(600)) > 600


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("pool2d", {"pooling_type": "max", "ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1], "ceil_mode": True}),
        ("pool2d", {"pooling_type": "avg", "ksize": [3, 2], "strides": [3, 2], "exclusive": False}),
        ("pool2d", {"pooling_type": "avg", "ksize": [1, 1], "adaptive": True}),
        ("nearest_interp_v2", {"interp_method": "nearest", "scale": [2.0, 2.0], "align_corners": False}),
        ("bilinear_interp_v2", {"out_h": 9, "out_w": 9, "align_corners": False, "align_mode": 0}),
        ("shuffle_channel", {"group": 2}),
        ("slice", {"axes": [1, 2], "starts": [1, 0], "ends": [3, 2**31 - 1]}),
    ],
)
def test_common_op_has_a_form_for_images_of_any_size(op, attrs):
    slot = "Input" if op == "slice" else "X"
    example = example_of(Op(op, {slot: "x"}, {"Out": "y"}, attrs), {"x": np.zeros((1, 4, 8, 8), np.float32)})
    assert form_of(hidden(example, iter([True, False, True, True]).__next__))


def formulas_of_one_input():
    """Each text with each set of numbers that it was drawn with."""
    for op, converter in CONVERTERS.items():
        for example in drawn(converter, 12):
            form = form_of(example)
            if not isinstance(form, forms.Formula) or example.type(example.op.reads[0]).dtype != np.float32:
                continue
            if len(example.graph.inputs) == 1 and form.operands[0] == "X" and len(example.op.reads) == 1:
                yield op, form, example


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_formulas_in_c_keep_more_digits_than_fp16_at_every_magnitude(tmp_path):
    found = list(formulas_of_one_input())
    texts = {form.text: len(form.operands) for _, form, _ in found}
    source = INTRINSICS + "".join(
        f'extern "C" void f{index}(float* x, int n, float* k) {{ for (int i = 0; i < n; ++i) x[i] = '
        f"{text.format('x[i]', *(f'k[{place}]' for place in range(count - 1)))}; }}\n"
        for index, (text, count) in enumerate(texts.items())
    )
    flags = ["-shared", "-fPIC", "-Werror=double-promotion", "-Werror=float-conversion"]
    subprocess.run(["g++", *flags, "-xc++", "-", "-o", tmp_path / "forms.so"], input=source, text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "forms.so"))
    sizes = np.concatenate([np.geomspace(1e-8, 1e9, 600), np.linspace(0, 21, 400)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    assert len(texts) > 25
    for op, form, example in found:
        y, numbers = x.copy(), np.array(form.operands[1:], np.float32)
        getattr(library, f"f{list(texts).index(form.text)}")(y.ctypes, len(y), numbers.ctypes)
        with np.errstate(all="ignore"):
            (right,) = example.results({example.op.reads[0]: x}).values()
        # The second bound is for results that cancel. Two steps of fp16's smallest numbers are as much.
        np.testing.assert_allclose(y, right, rtol=5e-5, atol=1.2e-7, err_msg=f"{op} {example.op.attrs}")
        assert not form.total or np.isfinite(y[np.abs(x) <= 65504]).all(), op


C_TYPES = {"float32": "float", "int32": "int", "int64": "long long", "bool": "bool"}


def counting(kind):
    """Each form of that kind, with its example and the reference's result."""
    for converter in filter(lambda one: one.trait(Counts), installed().converters.values()):
        for example in drawn(converter, 25):
            if isinstance(form := example.ask(example.trait(Counts).read), kind):
                with np.errstate(all="ignore"):
                    yield form, example, *example.results().values()


def operand(example, slot):
    return example.values[example.op.inputs[slot][0]] if isinstance(slot, str) else np.int64(slot)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_exact_expressions_in_c_give_the_references_results(tmp_path):
    runs, functions = [], {}
    for form, example, right in counting(forms.Exact):
        arrays = [np.empty_like(right), *(np.broadcast_to(operand(example, one), right.shape) for one in form.operands)]
        if all(array.dtype.name in C_TYPES for array in arrays):
            result, *terms = (f"x{at}[i]" for at in range(len(arrays)))
            pointers = ", ".join(f"{C_TYPES[array.dtype.name]}* x{at}" for at, array in enumerate(arrays))
            text = f"({pointers}, int n) {{ for (int i = 0; i < n; ++i) {result} = {form.text.format(*terms)}; }}"
            runs.append((functions.setdefault(text, len(functions)), example.op, [a.copy() for a in arrays], right))
    source = "\n".join(f'extern "C" void f{number}{text}' for text, number in functions.items())
    command = ["g++", "-shared", "-fPIC", "-fwrapv", "-xc++", "-", "-o", tmp_path / "exact.so"]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "exact.so"))
    assert len({op.type for _, op, *_ in runs}) > 14
    for number, op, arrays, right in runs:
        getattr(library, f"f{number}")(*(array.ctypes for array in arrays), right.size)
        np.testing.assert_array_equal(arrays[0], right, f"{op} {op.attrs}")


def test_forms_that_take_an_index_give_the_references_results():
    kinds = set()
    for form, example, right in counting(forms.Take | forms.OneHot):
        source = operand(example, form.source)
        if isinstance(form, forms.Take):
            found = np.take(source, operand(example, form.index), form.axis)
        else:
            found = np.eye(right.shape[-1])[source]
        np.testing.assert_array_equal(found.reshape(right.shape), right, f"{example.op} {example.op.attrs}")
        kinds.add(example.op.type)
    assert kinds >= {"lookup_table_v2", "one_hot_v2", "slice"}


def test_rounding_of_a_small_filter_cancels_and_of_a_large_one_is_plain():
    weights = np.random.default_rng(0).standard_normal((4096, 3, 3, 3)).astype(np.float32)
    small = weights[:32]
    offsets = [np.abs((one - small).sum((1, 2, 3))).mean() for one in (round_filter(small, "f2"), small.astype("f2"))]
    assert offsets[0] < offsets[1] / 3
    assert balance_filter(weights, np.float16) is weights
    assert round_filter(weights, np.float16).tobytes() == weights.astype(np.float16).tobytes()
