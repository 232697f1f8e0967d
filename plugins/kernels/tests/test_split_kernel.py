import numpy as np
import pytest

from trtx import TrtxError, Unsupported
from trtx.ext import BFLOAT16

F32, F16 = np.float32, np.float16


@pytest.mark.parametrize(
    ("shape", "dtype", "outputs", "attrs"),
    [
        ((3, 6, 40, 32), F32, [F32] * 3, {"axis": 1, "sections": [1, -1, 2]}),
        ((700, 88), F32, [F32] * 3, {"axis": -1, "sections": [4, 2, 82]}),
        ((37, 7, 13), F32, [F32] * 3, {"axis": -2, "sections": [3, 3, 1]}),
        ((6, 5), F32, [F32] * 4, {"axis": 0, "sections": [2, 0, 1, 3]}),
        ((0, 6), F32, [F32] * 3, {"axis": 1, "num": 3}),
        ((900, 24), F16, [F16] * 5, {"axis": 1, "sections": [8, 4, 2, 1, 9]}),
        ((5, 48), F16, [F32, BFLOAT16, F32], {"axis": 1, "num": 3}),
        ((9, 64), np.uint8, [np.uint8] * 2, {"axis": 1, "sections": [32, 32]}),
        ((9, 7), bool, [bool] * 2, {"axis": 1, "sections": [3, 4]}),
        ((3, 66, 2), np.int64, [np.int64] * 33, {"axis": 1, "num": 33}),
    ],
)
def test_matches_the_reference(emulate, problem, shape, dtype, outputs, attrs):
    values = np.random.default_rng(0).integers(0, {bool: 2, np.int64: 2**60}.get(dtype, 2000), shape)
    op = problem("split", {"X": values.astype(dtype)}, {"Out": outputs}, **attrs)
    results = emulate(op)
    for name, expected in op.expected().items():
        np.testing.assert_array_equal(results[name], expected, strict=True)


@pytest.mark.parametrize("attrs", [{"num": 2}, {"sections": [1, 3]}, {"sections": [-1, 6]}, {"sections": [-1, -1]}])
def test_refuses_sizes_that_do_not_fit(problem, attrs):
    with pytest.raises(TrtxError, match="size of 5"):
        problem("split", {"X": np.zeros(5, F32)}, {"Out": [F32, F32]}, **attrs)


def test_declines_an_axis_that_is_a_tensor(problem):
    with pytest.raises(Unsupported, match="attributes"):
        problem("split", {"X": np.zeros(4, F32), "AxisTensor": np.zeros(1, np.int32)}, {"Out": [F32, F32]}, num=2)
