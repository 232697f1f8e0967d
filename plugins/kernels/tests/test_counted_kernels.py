"""The kernels that select, sort and count, on the CPU. All their results are exact."""

import numpy as np
import pytest

from trtx import TrtxError

RANDOM = np.random.default_rng


@pytest.fixture
def check(emulate, problem):
    def check(*arguments, **attrs):
        op = problem(*arguments, **attrs)
        found, expected = emulate(op), op.expected()
        assert found.keys() == expected.keys()
        for name, right in expected.items():
            np.testing.assert_array_equal(found[name], right, name, strict=True)

    return check


@pytest.mark.parametrize(("shape", "share"), [((), 1), ((0, 3), 1), ((5, 4), 0), ((3, 700, 2), 0.3), ((2100,), 1)])
def test_where_index(check, shape, share):
    check("where_index", {"Condition": np.asarray(RANDOM(0).random(shape) < share)}, {"Out": np.int64})


@pytest.mark.slow
def test_a_block_takes_several_rounds_of_a_large_mask(check):
    check("where_index", {"Condition": RANDOM(0).random(300_000) < 0.5}, {"Out": np.int64})


@pytest.mark.parametrize(("x", "mask"), [((30, 50), (30, 50)), ((4, 1, 6), (5, 1)), ((), (7,)), ((0, 2), (2,))])
def test_masked_select(check, x, mask):
    inputs = {"X": np.asarray(RANDOM(0).normal(size=x), np.float16), "Mask": RANDOM(1).random(mask) < 0.6}
    check("masked_select", inputs, {"Y": np.float32})


def with_ties(shape, values):
    x = RANDOM(0).integers(0, values, shape).astype(np.float32) - 1
    x.flat[7:8], x.flat[40:41], x.flat[9:10] = np.nan, np.nan, -0.0
    return x


GROUPED = [((1300,), 500, []), ((0,), 2, []), ((1,), 2, []), ((60, 3), 2, [0]), ((2, 2, 50, 1), 2, [-2])]


@pytest.mark.parametrize(("shape", "values", "axis"), GROUPED)
def test_unique(check, shape, values, axis):
    inputs, numbers = {"X": with_ties(shape, values)}, {"Index": np.int64, "Counts": np.int64}
    asked = {"return_inverse": True, "return_counts": True, "axis": axis}
    check("unique_consecutive", inputs, {"Out": np.float32, **numbers}, **asked)
    check(
        "unique",
        inputs,
        {"Out": np.float32, "Indices": np.int64, **numbers},
        **asked,
        return_index=True,
        is_sorted=True,
    )
    check("unique", inputs, {"Out": np.float32, "Index": np.int64})


@pytest.mark.parametrize(("shape", "axis"), [((4100,), 0), ((3, 37, 2), 1), ((2, 1), -1), ((0, 3), 0)])
@pytest.mark.parametrize("descending", [False, True])
def test_argsort(check, shape, axis, descending):
    outputs = {"Out": np.float32, "Indices": np.int64}
    check("argsort", {"X": with_ties(shape, 20)}, outputs, axis=axis, descending=descending)


def test_top_k(check):
    x, outputs = with_ties((2, 90, 3), 20), {"Out": np.float32, "Indices": np.int64}
    check("top_k_v2", {"X": x}, outputs, k=7, axis=1, largest=False)
    check("top_k", {"X": x, "K": np.int32([2])}, outputs)
    with pytest.raises(TrtxError, match="k must be from 1"):
        check("top_k", {"X": x, "K": np.int32([4])}, outputs)


@pytest.mark.parametrize(("k", "axis", "keepdim"), [(1, 1, False), (47, -2, True), (3, -1, False)])
def test_kthvalue(check, k, axis, keepdim):
    outputs = {"Out": np.float32, "Indices": np.int64}
    check("kthvalue", {"X": with_ties((2, 90, 3), 20)}, outputs, k=k, axis=axis, keepdim=keepdim)


def test_integers_become_lengths(check):
    x = np.int64([[0, -5, 7], [-6, 2**31 - 6, 2**40]])
    check("trtx_to_lengths", {"X": x}, {"Out": [np.int32] * 6}, offset=5)


def bounds(*numbers):
    return {slot: np.float32([number]) for slot, number in zip(("Start", "End", "Step"), numbers, strict=True)}


def test_range(check):
    for numbers in ((0, 1, 0.1), (5, -70.3, -0.7), (3, 1, 1), (0, 1024, 1)):
        check("range", bounds(*numbers), {"Out": np.float32})
    with pytest.raises(TrtxError, match=r"needs room for \[1025\]"):
        check("range", bounds(0, 1025, 1), {"Out": np.float32})
    for numbers in ((0, 1, 0), (0, np.inf, 1), (np.nan, 1, 1)):
        with pytest.raises(TrtxError, match="the step must not be 0, and the length must be finite"):
            check("range", bounds(*numbers), {"Out": np.float32})


def test_repeat_interleave(check):
    def repeat(shape, repeats):
        inputs = {"X": RANDOM(0).normal(size=shape).astype(np.float32), "RepeatsTensor": np.int64(repeats)}
        check("repeat_interleave", inputs, {"Out": np.float32}, dim=-2)

    repeat((2, 1100, 2), RANDOM(0).integers(0, 4, 1100))
    repeat((3, 2), [0, 0, 0])
    repeat((3, 2), [2])
    with pytest.raises(TrtxError, match=r"needs room for \[9, 2\]"):
        repeat((3, 2), [4, 0, 5])
    for repeats in ([1, -1, 1], [2**30, 2**30, 1], [2**62] * 3):
        with pytest.raises(TrtxError, match="must not be negative"):
            repeat((3, 2), repeats)
