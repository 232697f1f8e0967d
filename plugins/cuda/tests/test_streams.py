"""Memory is reused in stream order. On the pretended driver, queued work runs only once something waits for it."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

EXPORTS = {
    "stream=": lambda run, x, stream: run(x=x, stream=stream)["y"],
    "a handle": lambda run, x, stream: run(x=x, stream=stream.handle)["y"],
    "DLPack": lambda run, x, stream: [y := run(x=x)["y"], y.__dlpack__(stream=stream.handle)][0],
    "unordered DLPack": lambda run, x, stream: [y := run(x=x)["y"], y.__dlpack__(stream=-1)][0],
    "the interface": lambda run, x, stream: [y := run(x=x)["y"], y.__cuda_array_interface__][0],
    "out=": lambda run, x, stream: run(x=x, stream=stream, out=run(x=x))["y"],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_dropped_result_is_not_overwritten_before_its_readers_have_run(machine, export):
    run, streams, seen, addresses = machine.load(), [machine.stream() for _ in range(30)], [], set()
    for value, stream in enumerate(streams):
        result = EXPORTS[export](run, machine.array([value]), stream)
        seen.append(machine.read(result.address, 1, stream))
        addresses.add(result.address)
        del result
    run(x=machine.array([-1]))
    machine.driver.synchronize()
    assert seen == [[value + 1] for value in range(30)]
    assert len(addresses) <= 5


def test_a_call_does_not_wait_for_another_streams_reader(machine):
    run, slow = machine.load(), machine.stream()
    seen = machine.read(run(x=machine.array([1]), stream=slow)["y"].address, 1, slow)
    assert run(x=machine.array([5]), stream=machine.stream())["y"].numpy().tolist() == [6]
    assert not seen


def test_calls_on_one_stream_share_one_block(machine):
    run, stream, x = machine.load(), machine.stream(), machine.array([1])

    def address():
        result = run(x=x, stream=stream)["y"]
        result.__dlpack__(stream=stream.handle)
        return result.address

    assert len({address() for _ in range(10)}) == 1
    assert machine.driver.calls["free"] == 0


@pytest.mark.parametrize("as_object", [False, True])
def test_a_stream_that_was_destroyed_is_not_touched(machine, as_object):
    run, stream = machine.load(), machine.stream()
    given = SimpleNamespace(handle=stream.handle) if as_object else stream.handle
    run(x=machine.array([1]), stream=given)
    stream.synchronize()
    del machine.driver.streams[stream.handle]
    if as_object:
        given.handle = 0
    assert run(x=machine.array([2]))["y"].numpy().tolist() == [3]


def test_a_threads_own_stream_is_not_taken_for_that_of_another_thread(machine):
    machine.driver.streams[2] = machine.stream()
    result = machine.load()(x=machine.array([1]), stream=2)["y"]
    assert result.__cuda_array_interface__["stream"] == 2
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: result.__cuda_array_interface__["stream"]).result() == 1


def test_a_result_keeps_its_stream_alive(machine):
    class Stream:
        ptr = machine.stream().handle

    run, stream = machine.load(), Stream()
    result, alive = run(x=machine.array([1]), stream=stream)["y"], weakref.ref(stream)
    del stream
    run.executable.close()
    assert alive().ptr == result.__cuda_array_interface__["stream"]
    del result
    assert alive() is None


def test_a_consumers_stream_is_ordered_after_the_call_without_a_wait_by_the_host(machine):
    result, consumer = machine.load()(x=machine.array([1]), stream=machine.stream())["y"], machine.stream()
    result.__dlpack__(stream=consumer.handle)
    assert not any(stream.done for stream in machine.driver.streams.values())
    seen = machine.read(result.address, 1, consumer)
    consumer.synchronize()
    assert seen == [2]


def test_a_call_comes_after_the_work_that_fills_its_input(machine):
    producer = machine.stream()
    x = machine.array([0], stream=producer.handle)
    producer.queue(lambda: x.values.fill(7))
    assert machine.load()(x=x)["y"].numpy().tolist() == [8]


def test_the_callers_arrays_are_kept_until_the_call_has_run(machine):
    run, stream = machine.load("y z = engine x", outputs="y z"), machine.stream()
    x, z = machine.array([1]), machine.array([0])
    result, alive = run(x=x, out={"z": z}, stream=stream)["y"], [weakref.ref(x), weakref.ref(z)]
    del x, z
    assert result.numpy().tolist() == [2]
    run(x=[1])
    assert [array() for array in alive] == [None, None]


def test_the_arrays_that_are_kept_do_not_pile_up(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.backlog._HELD_BYTES", 40)
    run, stream, alive = machine.load(), machine.stream(), weakref.WeakSet()
    for _ in range(100):
        alive.add(x := machine.array([1]))
        run(x=x, stream=stream)
    assert len(alive) == 12
