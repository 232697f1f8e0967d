import numpy as np
import pytest

from trtx import TrtxError


@pytest.mark.parametrize("shape", [(1, 1), (3, 2, 5, 5), (40, 40)])
def test_matches_the_reference(emulate, problem, shape):
    x = np.random.default_rng(0).uniform(-1, 1, shape) * (1 - np.eye(shape[-1]) * (shape[-1] > 1))
    op = problem("inverse", {"Input": x.astype(np.float32)}, {"Output": np.float32})
    np.testing.assert_allclose(emulate(op)["Output"], op.expected()["Output"], rtol=1e-6, atol=1e-9)


def test_a_singular_matrix_is_reported(emulate, problem):
    op = problem("inverse", {"Input": np.float32([np.eye(5), np.ones((5, 5))])}, {"Output": np.float32})
    for run in (op.expected, lambda: emulate(op)):
        with pytest.raises(TrtxError, match="a matrix is singular"):
            run()
