"""Calls that overlap or are submitted. An op on the host holds each call until the test lets it go."""

import asyncio
import gc
import logging
import os
import signal
import threading
import weakref
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import TrtxError, converter
from trtx.ext import Registry
from trtx.tooling import GrowingModel

pytestmark = [pytest.mark.usefixtures("simulated"), pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")]
PATIENCE, GLANCE = 20, 0.05


def given(value, size=3):
    return {"x": np.full(size, value, np.float32)}


@pytest.fixture
def gate():
    """A call tells `arrived`, and waits for `opened`."""
    gate = SimpleNamespace(arrived=threading.Semaphore(0), opened=threading.Event())

    def arrive():
        gate.arrived.release()
        assert gate.opened.wait(PATIENCE)

    gate.arrive, gate.meet = arrive, lambda calls: all(gate.arrived.acquire(timeout=PATIENCE) for _ in range(calls))
    yield gate
    gate.opened.set()


@pytest.fixture
def load(chain, plugin, gate):
    """Makes a model of y = -x. The test's own thread passes the gate, with `gate.on_main` if there is one."""

    def reference(x):
        if threading.current_thread() is not threading.main_thread():
            gate.arrive()
        getattr(gate, "on_main", lambda: None)()
        return -x

    registry = Registry({"gated": plugin(converters=[converter("gated", reference=reference)(lambda net, x: -x)])})
    return lambda **options: trtx.compile(
        chain("gated"), disable_ops=["gated"], cache=False, registry=registry, **options
    )


@pytest.fixture
def threads(gate):
    with ThreadPoolExecutor(8) as pool:
        yield pool
        gate.opened.set()


@pytest.mark.parametrize("told_by", ["argument", "variable", "device"])
def test_calls_overlap_up_to_the_stated_number(load, gate, threads, monkeypatch, told_by):
    monkeypatch.setenv("TRTX_CONCURRENCY", "2")
    monkeypatch.setattr(type(load().executable), "overlaps", told_by != "device")
    model = load(concurrency=3 if told_by == "argument" else None)
    calls = [threads.submit(model.run, given(n)) for n in range(6)]
    assert model.concurrency == {"argument": 3, "variable": 2, "device": 1}[told_by]
    assert gate.meet(model.concurrency)
    assert not gate.arrived.acquire(timeout=GLANCE)
    gate.opened.set()
    assert [call.result()["y"][0] for call in calls] == [-n for n in range(6)]


def test_a_thread_that_calls_without_a_pause_does_not_keep_another_out(load, gate, threads):
    model, answered = load(concurrency=1), threading.Event()
    gate.arrive = lambda: (gate.arrived.release(), answered.wait(0.002))

    def is_let_through():
        return any(model.run(given(1)) and answered.is_set() for _ in range(2000))

    busy = threads.submit(is_let_through)
    assert gate.meet(1)
    gate.on_main = answered.set
    model.run(given(2))
    assert busy.result(PATIENCE)


@pytest.mark.parametrize("number", [0, -1, 1.5, True, "many", 10**9])
def test_a_senseless_number_is_refused(load, monkeypatch, number):
    with pytest.raises(TrtxError, match="concurrency must be a whole number from 1"):
        load(concurrency=number)
    monkeypatch.setenv("TRTX_CONCURRENCY", str(number))
    with pytest.raises(TrtxError, match="TRTX_CONCURRENCY must be"):
        load()


def test_closing_waits_for_the_calls_that_run_or_were_submitted(load, gate, threads):
    model = load(concurrency=2)
    calls = [threads.submit(model.run, given(0))]
    assert gate.meet(1)
    calls += [model.submit(given(n)) for n in range(1, 5)]
    closing = threads.submit(model.close)
    assert not wait([closing], GLANCE).done
    gate.opened.set()
    closing.result(PATIENCE)
    assert [call.result(PATIENCE)["y"][0] for call in calls] == [-n for n in range(5)]
    for call in (model.run, model.submit):
        with pytest.raises(TrtxError, match="closed"):
            call(given(1))


def test_an_interrupt_or_a_close_inside_a_call_leaves_the_model_usable(load, gate):
    model = load(concurrency=1)
    interrupt = partial(signal.default_int_handler, signal.SIGINT, None)  # a job in the background ignores the signal
    for gate.on_main, error in ((model.close, "middle of a call"), (interrupt, None)):
        with pytest.raises(TrtxError if error else KeyboardInterrupt, match=error):
            model.run(given(1))
    del gate.on_main
    gate.opened.set()
    assert model.submit(given(2)).result(PATIENCE)["y"][0] == -2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_the_calls_of_its_parent(load, gate):
    model = load(concurrency=1)
    model.submit(given(1))
    assert gate.meet(1)
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            gate.arrive = lambda: None
            os._exit(int(model.run(given(-3))["y"][0] + model.submit(given(-4)).result()["y"][0]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_submitted_call_has_its_own_inputs_and_can_be_cancelled_until_it_starts(load, gate):
    model, inputs = load(concurrency=1), given(0)
    calls = []
    for n in range(3):
        inputs["x"][:] = n
        calls.append(model.submit(inputs))
    inputs["x"][:] = 9
    assert gate.meet(1)
    assert (isinstance(calls[0], Future), calls[0].cancel(), calls[1].cancel()) == (True, False, True)
    gate.opened.set()
    assert [call.result(PATIENCE)["y"][0] for call in calls[::2]] == [0, -2]
    with pytest.raises(CancelledError):
        calls[1].result()


def test_bad_inputs_are_refused_at_once_and_a_failure_comes_from_the_future(load, gate, monkeypatch):
    model = load()
    with pytest.raises(TrtxError, match="outside the range"):
        model.submit(given(1, size=4))
    gate.arrive = lambda: 1 / 0
    assert "division by zero" in str(model.submit(given(1)).exception(PATIENCE))
    monkeypatch.setattr(model.device, "adopt", lambda x, stream: SimpleNamespace(shape=x.shape, dtype=x.dtype))
    with pytest.raises(TrtxError, match=r"'x' is on the GPU.*stream="):
        model.submit(given(1))


def test_coroutines_await_calls_that_overlap_while_the_loop_goes_on(load, gate):
    async def main(model):
        calls = asyncio.gather(*(model.submit(given(n)) for n in range(8)))
        assert await asyncio.to_thread(gate.meet, 8)
        gate.opened.set()
        return [*await calls, await model.submit(given(8))]

    assert [outputs["y"][0] for outputs in asyncio.run(main(load(concurrency=8)))] == [-n for n in range(9)]


def test_a_callback_may_close_the_model(load, gate):
    model, closed = load(concurrency=1), threading.Event()
    model.submit(given(1)).add_done_callback(lambda _: (model.close(), closed.set()))
    behind = model.submit(given(2))
    gate.opened.set()
    assert closed.wait(PATIENCE)
    assert "closed" in str(behind.exception(PATIENCE))


def test_a_dropped_model_answers_its_calls_and_then_goes_with_its_threads(load, gate):
    before, model = set(threading.enumerate()), load()
    call, is_there = model.submit(given(1)), weakref.ref(model)
    (thread,) = set(threading.enumerate()) - before
    del model
    gate.opened.set()
    assert call.result(PATIENCE)["y"][0] == -1
    gc.collect()
    thread.join(PATIENCE)
    assert (is_there(), thread.is_alive()) == (None, False)


def test_a_growing_model_overlaps_calls_and_loses_none_to_a_build_that_is_replaced(chain, gate, threads, monkeypatch):
    model = GrowingModel(chain("relu", shape=[-1]), logging.getLogger("test"))
    model.run(given(1))
    narrow = model.latest
    run = narrow.run
    monkeypatch.setattr(narrow, "run", lambda inputs: (gate.arrive(), run(inputs))[1])
    calls = [threads.submit(model.run, given(n)) for n in range(4)]
    assert gate.meet(4)
    model.run(given(1, size=1000))
    with pytest.raises(TrtxError, match="closed"):
        run(given(1))
    gate.opened.set()
    assert [call.result(PATIENCE)["y"][0] for call in calls] == [0, 1, 2, 3]
