import numpy as np
import pytest

FLOATS = np.float32([-np.inf, -2.5, -0.0, 0.0, 1e-30, 3, np.inf, np.nan])


@pytest.mark.parametrize(
    ("values", "k"),
    [
        *((FLOATS, k) for k in (1, 1200, 2500)),
        pytest.param(np.int32([-(2**31), -1, 0, 7]), 1000, marks=pytest.mark.slow),
        pytest.param(np.int64([-(2**62), -1, 2**40, 2**40 + 1]), 2000, marks=pytest.mark.slow),
    ],
)
def test_matches_the_reference_among_ties(emulate, problem, values, k):
    x = np.random.default_rng(0).choice(values, (1, 2500, 2))
    op = problem("kthvalue", {"X": x}, {"Out": x.dtype, "Indices": np.int64}, k=k, axis=-2)
    expected = op.expected()
    for name, got in emulate(op).items():
        np.testing.assert_array_equal(got, expected[name], strict=True)
