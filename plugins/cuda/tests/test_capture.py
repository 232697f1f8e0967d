"""CUDA graphs, on a pretended driver that records and replays them."""

import importlib
import time

import numpy as np
import pytest


def check(run, *sizes):
    for value, size in enumerate(sizes):
        assert run(x=np.full(size, value))["y"].tolist() == [2 * value + 3] * size


@pytest.fixture
def load(machine):
    return lambda: machine.load("a = engine x", "b = doubled! a", "y = engine b")


@pytest.fixture
def captured(machine):
    """For each stream that an engine was captured on, whether it is green."""
    greens = []

    def note(stream, helpers):
        greens.extend(one.green for one in (stream, *helpers) if stream.recording is not None)

    machine.on_enqueue = note
    return greens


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


@pytest.mark.parametrize("at_load", [[], ["neighbour"]])
def test_engines_are_captured_in_the_green_context_exactly_while_there_are_other_threads(
    machine, load, others, captured, at_load
):
    machine.aux_streams, others[:] = 2, at_load
    run = load()
    for size, (names, green) in enumerate([([], False), (["neighbour"], True), (["trtx-upload_0"], False)], 4):
        others[:], captured[:] = names, []
        check(run, size, size)
        assert captured == [green] * 6
    assert machine.driver.calls["cuGraphLaunch"] == 3


def test_before_hopper_engines_are_always_captured_in_the_green_context(machine, load, others, captured, monkeypatch):
    machine.device.activate().capability = (8, 9)
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "1KiB")
    check(load(), 4, 5, 6)
    assert captured == [True] * 6


@pytest.fixture
def at_the_limit(machine, load, others, captured, monkeypatch):
    """The two engines count for 152 KiB at each size, so the third spends a quarter of 1500 KiB."""
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "1500KiB")
    monkeypatch.setattr(time, "monotonic", lambda: machine.driver.calls["download"] / 10)
    others.append("neighbour")
    check(run := load(), *range(4, 10))
    assert captured == [True] * 6
    captured.clear()
    return run


def test_at_the_limit_of_what_may_be_lost_the_graphs_stay_and_no_engine_is_captured(machine, at_the_limit, captured):
    check(at_the_limit, *[4, 9] * 40)
    assert (captured, machine.driver.calls["cuGraphLaunch"]) == ([], 40)


def test_the_limit_does_not_hold_for_a_thread_that_is_alone(machine, at_the_limit, others, captured):
    others.clear()
    check(at_the_limit, 9, 9)
    assert (captured, machine.driver.calls["cuGraphLaunch"]) == ([False] * 2, 1)


def test_the_limit_does_not_hold_for_timing(machine, at_the_limit):
    at_the_limit.executable.device_seconds(5)
    assert machine.driver.calls["cuGraphLaunch"] == 6


def test_the_limit_holds_while_a_batch_is_prepared(machine, at_the_limit, captured):
    run = machine.load("y = batched x w")
    run(x=[1] * 4, w=[1] * 4)
    for _ in range(3):
        run.executable.prepare_batch()
    assert captured == []


@pytest.mark.parametrize(("body", "loop_nodes"), [("doubled", 1), ("engine", 0)])
def test_at_the_limit_the_host_steers_a_loop_only_if_it_has_an_engine(machine, at_the_limit, body, loop_nodes):
    run = machine.load(machine.loop("y = x -> s: c t", f"t = {body} s", "c = small t"))
    assert [run(x=[5])["y"].tolist() for _ in range(2)] == [[10]] * 2
    assert machine.driver.calls["cuGraphConditionalHandleCreate"] == loop_nodes


def test_a_capture_that_fails_counts_too(machine, load, others, captured, monkeypatch):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "1500KiB")
    machine.driver.failing, others[:] = {"cuGraphInstantiate"}, ["neighbour"]
    check(load(), *range(4, 10))
    assert captured == [True] * 6


def test_a_shape_is_captured_again_only_until_its_kernels_have_settled(machine, load, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: float(machine.driver.calls["download"]))  # a second for each call
    run = load()
    for _ in range(1000):
        check(run, 4)
    assert machine.driver.calls["cuStreamBeginCapture"] == len([1, 10, 28, 64, 136])


def test_work_outside_a_capture_runs_on_a_stream_of_the_primary_context(machine, load):
    direct = []
    machine.on_enqueue = lambda stream, helpers: direct.extend([stream] * (stream.recording is None))
    check(load(), 4, 5)
    assert [stream.green for stream in direct] == [False] * 4


def test_nothing_is_captured_without_a_green_context(machine, load):
    machine.driver.failing = {"cuGreenCtxCreate"}
    importlib.import_module("trtx_cuda.driver").gpu.cache_clear()
    machine.device = type(machine.device)(0)
    machine.device.activate().capability = (9, 0)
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
