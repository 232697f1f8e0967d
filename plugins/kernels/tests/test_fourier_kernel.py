import numpy as np
import pytest

PARTS = {"Real": np.float32, "Imag": np.float32}


def check(emulate, op):
    expected = op.expected()
    for name, got in emulate(op).items():
        np.testing.assert_allclose(got, expected[name], atol=2e-6 * np.abs(expected[name]).max() + 1e-6, err_msg=name)


def signals(shape, *slots):
    random = np.random.default_rng(0)
    return {slot: random.uniform(-1, 1, shape).astype(np.float32) for slot in slots}


@pytest.mark.parametrize(("shape", "axes"), [((1,), [0]), ((2, 120), [1]), ((11 * 13, 2), [0]), ((6, 3, 17), [2, -3])])
@pytest.mark.parametrize(("normalization", "forward"), [("backward", True), ("backward", False), ("ortho", True)])
def test_transforms_match_the_reference(emulate, problem, shape, axes, normalization, forward):
    attrs = {"axes": axes, "normalization": normalization, "forward": forward}
    check(emulate, problem("fft_c2c", signals(shape, *PARTS), PARTS, **attrs))
    for onesided in (True, False):
        check(emulate, problem("fft_r2c", signals(shape, "X"), PARTS, onesided=onesided, **attrs))
    bins = shape[axes[-1]]
    for length in {2 * bins - 1, bins, 0} - {0 if bins == 1 else None}:
        check(emulate, problem("fft_c2r", signals(shape, *PARTS), {"Out": np.float32}, last_dim_size=length, **attrs))


def test_complex_numbers_are_joined_and_split(emulate, problem):
    pairs = signals((300, 2), "X")
    joined = emulate(problem("as_complex", pairs, {"Out": np.complex64}))["Out"]
    np.testing.assert_array_equal(joined, pairs["X"][:, 0] + 1j * pairs["X"][:, 1])
    np.testing.assert_array_equal(emulate(problem("as_real", {"X": joined}, {"Out": np.float32}))["Out"], pairs["X"])
