import math

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

SIZE = 200_000
NOISY = Graph(
    {"x": TensorType("float32", [-1])},
    [
        Op("shape", {"Input": "x"}, {"Out": "sizes"}),
        Op("gaussian_random", {"ShapeTensor": "sizes"}, {"Out": "a"}),
        Op("gaussian_random", {"ShapeTensor": "sizes"}, {"Out": "b"}),
        Op("uniform_random", {}, {"Out": "fixed_shape"}, {"shape": [8]}),
        Op("scale", {"X": "fixed_shape"}, {"Out": "never_folded"}),
        Op("uniform_random", {}, {"Out": "own_seed"}, {"shape": [8], "seed": 5}),
    ],
    ["a", "b", "never_folded", "own_seed"],
)
FEED, SHAPES = {"x": np.zeros(50, np.float32)}, {"x": ((1,), (50,), (99,))}


@pytest.fixture(scope="module", params=["simulator", "cuda"])
def model(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    with trtx.compile(NOISY, shapes=SHAPES, device=request.param, cache=False, fallback="error") as compiled:
        yield compiled


def drawn(op_type, seed=0, x=None, **attrs):
    inputs = {} if x is None else {"X": "x"}
    graph = Graph({}, [Op(op_type, inputs, {"Out": "out"}, attrs)], ["out"], {} if x is None else {"x": np.float32(x)})
    return trtx.reference(graph, {}, seed=seed)["out"]


def chi_square_score(cells, shares):
    """In standard deviations from what chance gives."""
    expected = np.ravel(shares) * cells.size
    statistic = ((np.bincount(cells.ravel(), minlength=len(expected)) - expected) ** 2 / expected).sum()
    return abs(statistic - (len(expected) - 1)) / math.sqrt(2 * (len(expected) - 1))


def test_each_call_and_each_op_draws_new_numbers(model):
    calls = [model.run(FEED) for _ in range(6)]  # a GPU replays a graph from the second on
    assert len({call[name].tobytes() for call in calls for name in ("a", "b", "never_folded")}) == 18


def test_an_op_with_a_seed_of_its_own_repeats_itself(model):
    np.testing.assert_array_equal(model.run(FEED)["own_seed"], model.run(FEED, seed=1)["own_seed"])


def test_a_seed_gives_the_numbers_of_the_reference(model):
    for seed in (0, -3, 2**70, np.int64(4), 0):
        right = trtx.reference(NOISY, FEED, seed=seed)
        for name, got in model.run(FEED, seed=seed).items():
            np.testing.assert_allclose(got, right[name], atol=1e-5)
    assert not np.allclose(model.run(FEED, seed=1)["a"], model.run(FEED, seed=2)["a"])


def test_a_seed_must_be_a_whole_number(model):
    with pytest.raises(trtx.TrtxError, match="seed must be a whole number"):
        model.run(FEED, seed=1.5)


def test_a_saved_model_draws_the_same_and_hides_its_key(model, tmp_path):
    model.save(tmp_path / "noisy.trtx")
    with trtx.open(tmp_path / "noisy.trtx", device=model.device.name) as opened:
        assert list(opened.graph.inputs) == ["x"]
        np.testing.assert_array_equal(opened.run(FEED, seed=3)["a"], model.run(FEED, seed=3)["a"])


def test_an_op_on_the_host_draws_the_same():
    with pytest.warns(trtx.FallbackWarning):
        hosted = trtx.compile(NOISY, shapes=SHAPES, device="simulator", disable_ops=["gaussian_random"])
    np.testing.assert_array_equal(hosted.run(FEED, seed=3)["a"], trtx.reference(NOISY, FEED, seed=3)["a"])
    assert not np.allclose(hosted.run(FEED)["a"], hosted.run(FEED)["a"])


@pytest.mark.parametrize("lag", [1, 2, 256, 4096])
def test_uniform_numbers_are_independent_of_their_neighbours(lag):
    digits = (drawn("uniform_random", shape=[SIZE], min=0.0, max=10.0)).astype(int)
    triples = digits[: -2 * lag] * 100 + digits[lag:-lag] * 10 + digits[2 * lag :]
    assert chi_square_score(triples, np.full(1000, 1e-3)) < 4


def test_keys_that_hardly_differ_give_independent_numbers():
    """The turns of a loop have such keys."""
    op = Op("randint", {"Key": "key"}, {"Out": "out"}, {"shape": [SIZE], "low": 0, "high": 30})
    graph = Graph({"key": TensorType("int32", [8])}, [op], ["out"])
    key = np.random.default_rng(0).integers(-(2**31), 2**31 - 9, 8, np.int32)
    first, second = (trtx.reference(graph, {"key": key + step})["out"] for step in np.int32([0, 1]))
    assert chi_square_score(first * 30 + second, np.full(900, 1 / 900)) < 4


def test_gaussian_numbers_follow_the_bell():
    values = (drawn("gaussian_random", shape=[SIZE], mean=3.0, std=2.0) - 3) / 2
    edges = np.linspace(-3.5, 3.5, 50)
    shares = np.diff([0, *((1 + math.erf(edge / math.sqrt(2))) / 2 for edge in edges), 1])
    assert chi_square_score(np.searchsorted(edges, values), shares) < 4


def test_multinomial_draws_by_weight():
    weights = np.arange(1.0, 9)
    shares = weights / weights.sum()
    assert chi_square_score(drawn("multinomial", x=weights, num_samples=30_000, replacement=True), shares) < 4
    first, second = drawn("multinomial", x=np.tile(weights, (30_000, 1)), num_samples=2).T
    pairs = (shares[:, None] * shares / (1 - shares[:, None]))[~np.eye(8, dtype=bool)]
    assert (first != second).all()
    assert chi_square_score(first * 7 + second - (second > first), pairs) < 4


def test_bernoulli_draws_by_probability():
    means = drawn("bernoulli", x=np.tile([0, 0.1, 0.7, 1], (40_000, 1))).mean(0)
    np.testing.assert_allclose(means, [0, 0.1, 0.7, 1], atol=0.01)
