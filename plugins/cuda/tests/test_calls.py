"""What a model keeps from one call to the next. It needs no GPU: see conftest.py."""

from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import installed

pytestmark = pytest.mark.filterwarnings("ignore:.*host")


class Store(dict):
    put = dict.__setitem__


@pytest.fixture
def load(machine, monkeypatch):
    """Loads relu as that many engines, with an op on the host between each two."""
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "100MiB")
    loaded = []

    def load(engines=1):
        names = ["x", *(f"t{at}" for at in range(2 * engines - 2)), "y"]
        ops = [Op(("relu", "abs")[at % 2], {"X": x}, {"Out": y}) for at, (x, y) in enumerate(pairwise(names))]
        graph, shapes = Graph({"x": TensorType("float32", [-1])}, ops, ["y"]), {"x": ([1], [4], [4096])}
        program = trtx.compile(graph, shapes=shapes, disable_ops=["abs"], device="simulator").program
        assert len(program.engines) == engines
        loaded.append(machine.load(program, installed(), Store()))
        return loaded[-1]

    yield load
    for executable in loaded:
        executable.close()


def check(executable, size, seed=0, **out):
    x = np.random.default_rng(seed).normal(size=size).astype("float32")
    np.testing.assert_array_equal(executable.run({"x": x}, 0, stream=None, out=out)["y"], np.maximum(x, 0))


def test_only_a_change_of_shape_places_the_tensors_again(load):
    executable = load()
    executable._session.execute = placing = Mock(wraps=executable._session.execute)
    for seed, size in enumerate([4, 4, 4, 900, 900, 4]):
        check(executable, size, seed)
    assert placing.call_count == 3


def test_a_shape_keeps_its_addresses_after_larger_ones(load):
    executable = load()

    def addresses(size):
        check(executable, size)
        return executable._last_call().addresses

    sizes = [100, 4, 900, 500, 4096]
    assert [addresses(size) for size in sizes] == [addresses(size) for size in sizes]


def test_large_blocks_are_freed_when_they_are_outgrown(load, machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.session._UNMOVED_BYTES", 1024)
    executable = load()
    for size in (256, 512, 4096):
        check(executable, size)
    assert sorted(block.size for block in machine.driver.memory.values()) == [256, 1024, 1024, 16384, 16384]


def test_a_repeated_call_survives_a_failed_one_that_moved_its_memory(load, monkeypatch):
    monkeypatch.setattr("trtx_cuda.session._UNMOVED_BYTES", 0)
    executable = load()
    check(executable, 4)
    with pytest.raises(trtx.TrtxError, match="out="):
        check(executable, 4096, y=np.empty(1, "float32"))
    check(executable, 4, seed=1)


@pytest.mark.parametrize(("engines", "sizes"), [(1, 16), (2, 16), (6, 3), (17, 1)])
def test_few_shapes_are_kept_however_many_engines_meet_them(load, machine, engines, sizes):
    executable = load(engines)
    for size in [*range(1, sizes + 1)] * 3:
        check(executable, size)
    assert machine.contexts == engines


@pytest.mark.parametrize("engines", [1, 3])
def test_many_shapes_are_forgotten(load, machine, engines):
    executable = load(engines)
    for size in range(1, 41):
        check(executable, size)
    assert machine.contexts == 3 * engines


def test_a_failure_while_forgetting_leaves_the_model_usable(load, machine):
    executable = load()
    for size in range(1, 18):
        check(executable, size)
    machine.config.create_runtime_cache.side_effect = MemoryError
    with pytest.raises(MemoryError):
        check(executable, 30)
    machine.config.create_runtime_cache.side_effect = None
    check(executable, 30)


def test_an_unreadable_limit_is_named(load, monkeypatch):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "lots")
    with pytest.raises(trtx.TrtxError, match="'lots' of TRTX_SHAPE_MEMORY"):
        load()
