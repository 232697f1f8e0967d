"""Calls that overlap, each on a lane of its own. A call is held where it waits for its stream, with its work queued."""

import sys
import threading
import time
from concurrent.futures import wait
from contextlib import contextmanager

import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import Overflow

PATIENCE, GLANCE = 20, 0.05


@pytest.fixture
def holding(machine, threads):
    """Starts calls, enters once all of them wait for the GPU at the same time, and lets them end as it leaves."""

    @contextmanager
    def holding(*calls):
        arrived, go, streams = threading.Semaphore(0), threading.Event(), {}

        def on_wait(stream):
            lanes = [one for each in machine.executables for lane in each._lanes.all for one in lane.with_bodies()]
            is_a_lanes = any(lane.stream.raw is stream for lane in lanes)
            if (thread := threading.current_thread()) in holders and thread not in streams and is_a_lanes:
                streams[thread] = stream
                arrived.release()
                assert go.wait(PATIENCE)

        machine.driver.on_wait, holders = on_wait, set()
        futures = [threads.submit(lambda one=call: holders.add(threading.current_thread()) or one()) for call in calls]
        try:
            assert all(arrived.acquire(timeout=PATIENCE) for _ in calls)
            assert len(set(streams.values())) == len(calls)
            yield futures
        finally:
            go.set()
            wait(futures, PATIENCE)

    return holding


def calls_of(run, count, size=2):
    return [lambda n=n: run(x=[n + 1] * size)["y"].tolist() for n in range(count)]


def lanes_of(run):
    run.executable._lanes.wait_for_threads()
    return len(run.executable._lanes.all)


@pytest.fixture
def crowded(machine, holding):
    """Loads a program, and has that many calls overlap once."""

    def crowded(*lines, lanes=2, size=2):
        run = machine.load(*lines)
        with holding(*calls_of(run, lanes, size)):
            return run

    return crowded


@pytest.mark.parametrize("kind", ["engine", "batched", "kernel", "fused", "host", "counted", "loop"])
def test_calls_overlap_and_each_gets_its_own_result(machine, holding, kind):
    lines = {
        "engine": ["y = engine! x"],
        "batched": ["y = batched x"],
        "kernel": ["t = doubled! x", "y = engine t"],
        "fused": ["t = fused x", "y = fused t"],
        "host": ["a = engine x", "b = negated a", "y = engine b"],
        "counted": ["t = counting x", "y = engine t"],
        "loop": [machine.loop("y = x -> now: go next", "next = doubled now", "go = small next")],
    }[kind]
    alone, run = [call() for call in calls_of(machine.load(*lines), 6)], machine.load(*lines)
    modules = len(machine.driver.modules)
    for _ in range(2):
        with holding(*calls_of(run, 6)) as calls:
            pass
        assert [call.result() for call in calls] == alone
    assert (lanes_of(run), len(machine.driver.modules)) == (6, modules)
    for executable in machine.executables:
        executable.close()
    assert not machine.driver.memory


def test_calls_that_never_meet_need_no_further_lane(machine, threads):
    run = machine.load()
    for _ in range(3):
        run(x=machine.array([1]), stream=machine.stream())
        threads.submit(run, x=[1]).result()
    assert (lanes_of(run), machine.contexts) == (1, 1)


def test_no_call_waits_for_a_lane_to_be_made_but_closing_does(machine, holding, threads, monkeypatch):
    run, begun, go = machine.load(), threading.Event(), threading.Event()
    machine.on_context = lambda: (begun.set(), go.wait(PATIENCE))
    with holding(*calls_of(run, 1)):
        second = threads.submit(run, x=[5, 5])
        assert begun.wait(PATIENCE)
    assert second.result(PATIENCE)["y"][0] == 6
    monkeypatch.setattr("time.monotonic", lambda now=time.monotonic: now() + 1)  # so that a fresher graph is due
    assert ({run(x=[7, 7])["y"][0] for _ in range(20)}, machine.contexts) == ({8}, 1)
    closing = threads.submit(run.executable.close)
    assert not wait([closing], GLANCE).done
    go.set()
    closing.result(PATIENCE)
    assert (lanes_of(run), machine.driver.memory) == (0, {})


@pytest.mark.parametrize("lack", ["free memory", "a context"])
def test_with_no_room_for_a_lane_calls_wait_for_one_that_exists(machine, holding, threads, caplog, lack):
    def refuse():
        raise TrtxError("no context")

    run = machine.load()
    caplog.set_level("INFO", "trtx.cuda")
    with holding(*calls_of(run, 1)):
        if lack == "free memory":
            machine.driver.capacity = 3 * run.executable.memory_bytes()
        else:
            machine.on_context = refuse
        others = [threads.submit(call) for call in calls_of(run, 3)]
        while not caplog.messages:
            assert not wait(others, GLANCE).done
    assert [other.result(PATIENCE) for other in others] == [[2, 2], [3, 3], [4, 4]]
    assert (lanes_of(run), len(caplog.messages)) == (1, 1)


def test_a_call_that_lacks_memory_gets_that_of_the_other_lanes(machine, crowded, holding, threads):
    run = crowded(lanes=4, size=1000)
    machine.driver.capacity = sum(block.size for block in machine.driver.memory.values()) + 20_000
    assert run(x=np.ones(3000))["y"].tolist() == [2] * 3000
    assert lanes_of(run) == 1
    machine.driver.capacity = 1 << 40
    with holding(*calls_of(run, 2)):
        assert not wait([threads.submit(run, x=[1])], GLANCE).done
    assert lanes_of(run) == 2


def test_a_call_that_is_too_large_even_alone_costs_no_overlap(machine, crowded, holding):
    run = crowded(lanes=4)
    machine.driver.capacity = 10_000
    with pytest.raises(TrtxError, match="out of memory"):
        run(x=np.ones(4000))
    machine.driver.capacity = 1 << 40
    with holding(*calls_of(run, 4)):
        assert lanes_of(run) == 4


def test_one_calls_fault_is_not_that_of_another(machine, holding):
    run = machine.load("y = engine! x")
    with holding(*(lambda x=x: run(x=[x]) for x in (5000, 1, np.inf))) as (large, good, infinite):
        pass
    assert ("too large" in str(large.exception()), good.result()["y"][0]) == (True, 2)
    assert isinstance(infinite.exception(), Overflow)


def test_an_interrupt_ends_only_the_loop_of_its_own_call(machine, holding):
    run = machine.load(machine.loop("y = x -> now: go next", "next = engine now", "go = small next"))

    def interrupt():
        machine.driver.on_query, machine.driver.on_wait = lambda: None, lambda _: machine.driver.synchronize()
        raise KeyboardInterrupt

    with holding(lambda: run(x=[-20])) as (other,):
        machine.driver.on_query = interrupt
        with pytest.raises(KeyboardInterrupt):
            run(x=[-np.inf])
    assert other.result()["y"][0] == 10


def test_the_callers_streams_keep_a_lane_each_and_do_not_wait_for_each_other(machine, crowded):
    run, slow, quick = crowded(), machine.stream(), machine.stream()
    earlier = []
    slow.queue(lambda: earlier.append("ran"))
    results = [run(x=machine.array([n]), stream=stream)["y"] for n, stream in enumerate([slow, quick] * 2)]
    assert ([one.numpy()[0] for one in results[1::2]], earlier) == ([2, 4], [])
    both = run(x=results[2], stream=quick)["y"]
    assert (both.numpy()[0], earlier) == (4, ["ran"])


@pytest.mark.parametrize("told_by", ["a call that waits", "calls that do not", "settle", "close"])
def test_a_fault_that_was_not_waited_for_is_told_whichever_lane_had_it(machine, crowded, told_by):
    run, first, second = crowded("y = engine! x"), machine.stream(), machine.stream()
    run(x=machine.array([1]), stream=first)
    run(x=machine.array([np.inf]), stream=second)
    if told_by == "calls that do not":
        machine.driver.synchronize()
    tell = {
        "a call that waits": lambda: run(x=[1]),
        "calls that do not": lambda: [run(x=machine.array([1]), stream=first) for _ in range(2)],
    }
    with pytest.raises(Overflow, match="An earlier call"):
        (tell.get(told_by) or getattr(run.executable, told_by))()
    assert run.executable.overflowed


def test_no_batch_is_prepared_aside_once_there_is_a_further_lane(machine, holding, threads):
    run, aside, go, sizes = machine.load("y = batched x"), threading.Event(), threading.Event(), []

    def on_size(size):
        if threading.current_thread().name == "trtx-batch":
            aside.set()
            assert go.wait(PATIENCE)

    machine.on_size = on_size
    run(x=np.ones(100))
    assert aside.wait(PATIENCE)
    with holding(*calls_of(run, 1, size=50)):
        second = threads.submit(run, x=np.ones(50))
        assert (wait([second], GLANCE).done, machine.contexts) == (set(), 2)
        go.set()
        assert second.result(PATIENCE)["y"].tolist() == [2] * 50
    machine.on_size = sizes.append
    for size in (50, 70):
        with holding(*calls_of(run, 2, size)):
            pass
    assert (lanes_of(run), set(sizes)) == (2, {50, 70})


def test_a_model_that_is_never_idle_still_forgets_its_shapes(machine, holding, threads, monkeypatch):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 400 << 20)
    run = machine.load()
    with holding(*calls_of(run, 1)):
        for size in range(3, 7):
            run(x=np.ones(size))
        later = threads.submit(run, x=[1])
        assert not wait([later], GLANCE).done
    assert (later.result(PATIENCE)["y"][0], machine.contexts) == (2, 3)


def test_a_shape_counts_once_however_many_lanes_meet_it(crowded):
    assert crowded(lanes=4).executable._account.shapes == 1


def test_two_lanes_are_never_in_one_engine_at_once(machine, crowded, threads):
    run, entered, go = crowded(lanes=2), threading.Semaphore(0), threading.Event()
    machine.on_size = lambda size: (entered.release(), go.wait(PATIENCE))
    calls = [threads.submit(call) for call in calls_of(run, 2, size=1)]
    assert entered.acquire(timeout=PATIENCE)
    is_alone = not entered.acquire(timeout=4 * GLANCE)
    go.set()
    assert (is_alone, [call.result(PATIENCE) for call in calls]) == (True, [[2], [3]])


def test_memory_that_grows_while_two_lanes_meet_shapes_counts_once(machine):
    account = machine.load().executable._account
    with account.new_shape(), account.new_shape():
        machine.rss += 1000
    assert account.nbytes == 1000


def test_many_threads_with_many_shapes_cross_no_results(machine, threads):
    run, interval = machine.load("a = fused x", "b = doubled! a", "y = batched b"), sys.getswitchinterval()

    def work(thread):
        for size in np.random.default_rng(thread).integers(1, 12, 25):
            x = np.full(size, thread / 8)
            assert run(x=x)["y"].tolist() == (2 * (3 * x + 10 * x.sum()) + 1).tolist()

    machine.driver.on_wait = lambda _: threading.Event().wait(1e-4)
    sys.setswitchinterval(1e-5)
    try:
        list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
