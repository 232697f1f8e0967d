"""`%` and `//` of floats are exact, also where a GPU's arithmetic is not."""

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, converter
from trtx.ext import Registry

pytestmark = pytest.mark.usefixtures("simulated")

EDGES = np.float32([0, 1e-45, 3e-41, 2**-126, 1e-30, 0.1, 1, 2 - 2**-23, 3, 2**24 - 1, 2**38, 2**127, 3.4e38, np.inf])
EDGES = np.concatenate([EDGES, -EDGES, np.float32([np.nan])])


def operands():
    """Every pair of edges, any bits at all, and dividends that are on or just beside a multiple."""
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, (2, 4000), np.uint32).view(np.float32)
    divisors = (random.choice([-1, 1], 4000) * 2 ** random.uniform(-20, 20, 4000)).astype(np.float32)
    multiples = divisors * np.rint(random.choice([-1, 1], 4000) * 2 ** random.uniform(0, 26, 4000)).astype(np.float32)
    beside = (multiples.view(np.int32) + random.integers(-1, 2, 4000, np.int32)).view(np.float32)
    return np.concatenate([np.reshape(np.meshgrid(EDGES, EDGES), (2, -1)), any_bits, [beside, divisors]], axis=1)


@pytest.fixture
def divide(plugin):
    def run(formula, x, y):
        toy = converter("toy", reference=lambda x, y: formula(x, y))(lambda net, x, y: formula(x, y))
        types = {"x": TensorType(x.dtype, x.shape), "y": TensorType(y.dtype, y.shape)}
        graph = Graph(types, [Op("toy", {"X": "x", "Y": "y"}, {"Out": "z"})], ["z"])
        model = trtx.compile(graph, registry=Registry({"toy": plugin(converters=[toy])}), fallback="error")
        with np.errstate(all="ignore"):
            return model.run({"x": x, "y": y})["z"], formula(x, y)

    return run


@pytest.fixture(params=[1, 1 + 2**-22, 1 - 2**-22], ids=["exact", "high", "low"])
def _inexact_division(request, monkeypatch):
    pointwise = pytest.importorskip("trtx_simulator._layers.pointwise")
    monkeypatch.setitem(pointwise._BINARY, "DIV", lambda a, b: a / b * np.float32(request.param))


@pytest.mark.usefixtures("_inexact_division")
def test_remainders(divide):
    np.testing.assert_array_equal(*divide(lambda x, y: x % y, *operands()))


@pytest.mark.usefixtures("_inexact_division")
def test_quotients_are_exact_as_long_as_floats_hold_every_whole_number(divide):
    found, right = divide(lambda x, y: x // y, *operands())
    small, middling = ~(np.abs(right) >= 2**24), np.abs(right) < 2**127
    np.testing.assert_array_equal(found[small], right[small])
    np.testing.assert_allclose(found[middling], right[middling], rtol=2**-21)


@pytest.mark.parametrize("number", [0.1, -60.0, 1e-30, 1e30, 0.0, np.inf])
@pytest.mark.parametrize(
    "formula", [lambda x, n: x % n, lambda x, n: n % x, lambda x, n: x // n], ids=["x%n", "n%x", "x//n"]
)
def test_a_number_is_rounded_to_float32_first(divide, formula, number):
    np.testing.assert_array_equal(*divide(lambda x, y: formula(x, number), *operands()))
