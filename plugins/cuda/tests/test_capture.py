"""CUDA graphs, on a pretended driver that records and replays them."""

import importlib

import numpy as np
import pytest


def check(run, *sizes):
    for value, size in enumerate(sizes):
        assert run(x=np.full(size, value))["y"].tolist() == [2 * value + 3] * size


@pytest.fixture
def load(machine):
    return lambda: machine.load("a = engine x", "b = doubled! a", "y = engine b")


def test_a_shape_is_captured_once_and_then_replayed_even_after_larger_ones(machine, load):
    run, sizes = load(), [100, 4, 900, 500, 4096]
    check(run, *sizes)
    before = machine.driver.calls.copy()
    check(run, *sizes, *sizes)
    since = machine.driver.calls - before
    assert (since["cuGraphLaunch"], since["enqueue"]) == (10, 0)


def test_a_graph_that_copies_from_a_context_is_not_replayed_after_its_shapes_changed(machine, load):
    machine.driver.node_type = type(machine.driver.node_type).CU_GRAPH_NODE_TYPE_MEMCPY
    run = load()
    check(run, 4, 4)
    assert machine.driver.calls["cuGraphLaunch"] == 1
    check(run, 5, 4)
    assert machine.driver.calls["cuGraphLaunch"] == 1
    check(run, 4, 4)
    assert machine.driver.calls["cuGraphLaunch"] == 2


def test_no_stream_of_the_primary_context_takes_part_in_a_capture(machine, load):
    machine.aux_streams, captured = 2, []
    machine.on_enqueue = lambda stream, helpers: captured.extend([stream, *helpers] * (stream.recording is not None))
    check(load(), 4, 4)
    assert [stream.green for stream in captured] == [True] * 6


def test_work_outside_a_capture_runs_on_a_stream_of_the_primary_context(machine, load):
    direct = []
    machine.on_enqueue = lambda stream, helpers: direct.extend([stream] * (stream.recording is None))
    check(load(), 4, 5)
    assert [stream.green for stream in direct] == [False] * 4


def test_nothing_is_captured_without_a_green_context(machine, load):
    machine.driver.failing = {"cuGreenCtxCreate"}
    importlib.import_module("trtx_cuda.driver").gpu.cache_clear()
    machine.device = type(machine.device)(0)
    check(load(), 4, 4, 4)
    assert machine.driver.calls["cuStreamBeginCapture"] == 0


@pytest.mark.parametrize("failing", ["cuStreamEndCapture", "cuGraphInstantiate", "cuGraphUpload"])
def test_work_whose_graph_finds_no_memory_goes_without_one(machine, load, failing):
    machine.driver.failing = {failing}
    check(load(), 4, 4, 4)
    assert (machine.driver.calls[failing], machine.driver.calls["cuGraphLaunch"]) == (1, 0)


@pytest.mark.parametrize("by_pycuda", [True, False])
def test_work_that_fails_under_capture_goes_without_a_graph(machine, load, by_pycuda):
    def refuse(stream, helpers):
        if stream.recording:
            raise machine.driver.Error if by_pycuda else RuntimeError

    machine.on_enqueue = refuse
    check(load(), 4, 4, 4)
    assert (machine.driver.calls["cuGraphDestroy"], machine.driver.calls["cuGraphLaunch"]) == (1, 0)
