"""What a warmed shape still costs a call, on the pretended driver and a clock that only the test moves."""

import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """The process is busy for the seconds in `compiling`, as TensorRT's threads keep it."""
    clock = SimpleNamespace(now=0.0, used=0.0, compiling=0.0)

    def sleep(seconds):
        clock.now += seconds
        clock.used += (busy := min(seconds, clock.compiling))
        clock.compiling -= busy

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "process_time", lambda: clock.used)
    monkeypatch.setattr(time, "sleep", sleep)
    return clock


def warmed(machine, at_once, line="y = engine x", sizes=(4, 2)):
    run = machine.load(line)
    for size in sizes:
        run(x=[1] * size)
        run.executable.prepare_batch()
        run.executable.warm(at_once)
    return run


def cost_of_calls(machine, clock, run, seconds):
    """The captures and the launches without a graph, in so many seconds of calls on each lane in turn."""
    before, lanes = machine.driver.calls.copy(), run.executable._lanes.all
    for second in range(seconds):
        clock.now += 1
        for _ in lanes:
            lanes.append(lanes.pop(0))  # a call takes the first that is free
            assert [run(x=[second] * size)["y"].tolist() for size in (2, 4)] == [[second + 1] * 2, [second + 1] * 4]
    since = machine.driver.calls - before
    return since["cuStreamBeginCapture"], since["enqueue"] - since["cuStreamBeginCapture"]


@pytest.mark.parametrize("line", ["y = engine x", "y = batched x"])
@pytest.mark.parametrize("at_once", [1, 2])
def test_warmed_shapes_are_only_replayed_until_one_late_capture(machine, clock, at_once, line):
    run = warmed(machine, at_once, line)
    assert len(run.executable._lanes.all) == at_once
    assert cost_of_calls(machine, clock, run, 100) == (0, 0)
    assert cost_of_calls(machine, clock, run, 400) == (2 * at_once, 2 * at_once)


def test_a_lane_meets_a_shape_and_captures_it_last_only_while_nothing_is_compiled(machine, clock, others):
    others.append("neighbour")  # so that each lane has one stream for its captures, and one for the rest
    first_run, last_capture = {}, {}

    def note(stream, helpers):
        if stream.recording is not None:
            last_capture[stream] = clock.compiling
        elif stream not in first_run:
            first_run[stream], clock.compiling = clock.compiling, 3.0

    machine.on_enqueue = note
    warmed(machine, 2, sizes=[4])
    assert (list(first_run.values()), list(last_capture.values())) == ([0, 0], [0, 0])


def test_captures_go_on_in_all_lanes_if_the_kernels_take_too_long(machine, clock):
    run = machine.load("y = engine x")
    for size in (4, 2):
        run(x=[1] * size)
        clock.compiling = 10.0
        run.executable.warm(2)
    assert cost_of_calls(machine, clock, run, 20) == (4, 4)


def test_a_program_with_no_kernels_to_come_does_not_wait(machine, clock):
    run = warmed(machine, 2, "y = fused x")
    assert (clock.now, len(run.executable._lanes.all)) == (0, 2)


def test_a_capture_that_fails_is_tried_again_soon(machine, clock):
    machine.driver.failing = {"cuGraphInstantiate"}
    run = warmed(machine, 1)
    machine.driver.failing = set()
    cost_of_calls(machine, clock, run, 20)
    assert cost_of_calls(machine, clock, run, 5) == (0, 0)


def test_warming_leaves_half_of_what_may_be_lost_to_calls(machine, clock, others, monkeypatch):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", f"{4 * 20 * 76}KiB")  # which allows for twenty captures
    others.append("neighbour")
    run = machine.load("y = engine x")
    for step in (lambda: None, lambda: run.executable.warm(2)):
        for size in range(1, 7):
            run(x=[1] * size)
            step()
    assert machine.driver.calls["cuStreamBeginCapture"] == 6 + 2 * 4


def test_a_graph_stays_if_no_further_capture_is_allowed(machine, clock, others, monkeypatch):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "500KiB")  # each capture counts for 76 KiB
    others.append("neighbour")
    run = machine.load("y = engine x")
    for size in (2, 4):
        run(x=[1] * size)
    monkeypatch.setattr("trtx_cuda.green_loss.may_capture_ahead", lambda: True)
    run.executable.warm(1)
    assert machine.driver.calls["cuStreamBeginCapture"] == 2
    assert cost_of_calls(machine, clock, run, 20) == (0, 0)


def test_warming_does_without_a_lane_for_which_there_is_no_room(machine, clock, monkeypatch):
    run = warmed(machine, 1)
    monkeypatch.setattr("pycuda.driver.mem_get_info", lambda: (0, 0))
    run.executable.warm(2)
    assert len(run.executable._lanes.all) == 1
    assert cost_of_calls(machine, clock, run, 20) == (0, 0)
