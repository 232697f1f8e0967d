"""Random ops draw other numbers than Paddle's, but from the same distributions."""

import numpy as np
import pytest

import trtx

COUNT = 20_000
BOUND = 0.027  # two samples of one distribution lie further apart than this once in a million times


def test_exported_draws_have_paddles_distributions(paddle, device, tmp_path):
    def draws(weights):
        rows = weights.expand([COUNT, 4])
        return [
            paddle.normal(1.5, 3.0, [COUNT]),
            paddle.uniform([COUNT], min=-2, max=7),
            paddle.randint(-3, 4, [COUNT]),
            paddle.bernoulli(rows)[:, 1],
            paddle.multinomial(weights, COUNT, replacement=True),
            paddle.multinomial(rows, 3)[:, 2],
        ]

    paddle.disable_static()
    paddle.seed(0)
    weights, spec = np.float32([0.1, 0.3, 0.05, 0.9]), paddle.static.InputSpec([4], name="weights")
    paddle.jit.save(paddle.jit.to_static(draws, input_spec=[spec], full_graph=True), str(tmp_path / "model"))
    with trtx.compile(trtx.load(tmp_path), device=device, fallback="error", cache=False) as model:
        ours = model.run({"weights": weights}, seed=0).values()
    for index, (got, right) in enumerate(zip(ours, map(np.array, draws(paddle.to_tensor(weights))), strict=True)):
        assert (got.dtype, got.shape) == (right.dtype, right.shape)
        below = [np.searchsorted(np.sort(sample), right, "right") / COUNT for sample in (got, right)]
        assert np.abs(below[0] - below[1]).max() == pytest.approx(0, abs=BOUND), index
