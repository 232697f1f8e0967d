"""Status words, on a pretended driver whose steps fail for values of 1000 and more."""

import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import Overflow

GOOD, LARGE, INFINITE = [1, 2], [1, 5000], [np.inf, 2]


@pytest.mark.parametrize("step", ["engine!", "doubled!"])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_failed_check_raises_and_the_next_call_is_clean(machine, step, on_gpu):
    run, array = machine.load("a = engine x", f"y = {step} a"), machine.array if on_gpu else list
    for _ in range(3):
        with pytest.raises(TrtxError, match=r"^too large$"):
            run(x=array(LARGE))
        with pytest.raises(Overflow, match=r"^left fp16$") as raised:
            run(x=array(INFINITE))
        assert not raised.value.earlier
        assert np.asarray(run(x=array(GOOD))["y"]).tolist() == {"engine!": [3, 4], "doubled!": [4, 6]}[step]


def test_the_words_come_with_an_output_at_no_further_copy_or_wait(machine):
    run = machine.load("a = engine! x", "b = doubled! a", "y = engine! b")
    assert run(x=GOOD)["y"].tolist() == [5, 7]
    assert machine.driver.calls["download"] == sum(stream.waits for stream in machine.driver.streams.values()) == 1


@pytest.mark.parametrize("after", ["negated", "positives"])
def test_a_fault_is_raised_before_the_host_uses_a_value(machine, after):
    run = machine.load("a = engine! x", f"b = {after} a", "y = engine b")
    with pytest.raises(TrtxError, match="too large"):
        run(x=machine.array(LARGE), stream=machine.stream())
    assert machine.driver.calls["cuStreamBeginCapture"] == 1


@pytest.mark.parametrize("with_stream", [False, True])
@pytest.mark.parametrize("shift", [0, 256])
def test_inputs_outlast_a_failed_call_that_would_write_over_them(machine, with_stream, shift):
    run, stream = machine.load("y = engine! x"), machine.stream() if with_stream else None
    memory = machine.array([np.inf, *range(255)])
    x, y = (machine.array([], shape=(128,), data=(memory.block + at, False)) for at in (0, shift))
    with pytest.raises(Overflow) as raised:
        run(x=x, out={"y": y}, stream=stream)
    machine.driver.synchronize()
    assert (raised.value.earlier, memory.values.tolist()) == (False, [np.inf, *range(255)])
    memory.values[0] = -1
    run(x=x, out={"y": y}, stream=stream)
    assert memory.values[shift // 4 :][:128].tolist() == list(range(128))


def test_a_numpy_input_outlasts_a_failed_call_that_would_write_over_it(machine):
    x = np.float32(INFINITE)
    with pytest.raises(Overflow):
        machine.load("y = engine! x").executable.run({"x": x}, 0, stream=None, out={"y": x})
    assert x.tolist() == INFINITE


@pytest.fixture
def run(machine):
    return machine.load("y = engine! x")


@pytest.fixture
def queue(machine, run):
    stream = machine.stream()
    return lambda x: run(x=machine.array(x), stream=stream)["y"]


@pytest.mark.parametrize("point", ["a call that waits", "a call that sees it finished", "close"])
@pytest.mark.parametrize(("x", "error"), [(LARGE, TrtxError), (INFINITE, Overflow)])
def test_the_fault_of_a_call_that_did_not_wait_is_raised_once_later(machine, run, queue, point, x, error):
    results = [queue(x if at == 70 else GOOD) for at in range(200)]
    assert not any(stream.done for stream in machine.driver.streams.values())
    if point == "a call that sees it finished":
        machine.driver.synchronize()
    again = {"close": run.executable.close, "a call that waits": lambda: run(x=GOOD)}.get(point, lambda: queue(GOOD))
    with pytest.raises(TrtxError, match="An earlier call, which did not wait") as raised:
        again()
    assert type(raised.value) is error
    assert error is TrtxError or raised.value.earlier
    again()
    assert results[69].numpy().tolist() == results[71].numpy().tolist() == [2, 3]
    with pytest.raises(error):
        results[70].numpy()


def test_a_result_raises_whenever_it_is_read_and_the_model_then_does_not(run, queue):
    result = queue(INFINITE)
    for read in (np.asarray, type(result).numpy, lambda array: array.__dlpack__(dl_device=(1, 0))):
        with pytest.raises(Overflow, match="earlier call"):
            read(result)
    assert run(x=GOOD)["y"].tolist() == [2, 3]


def test_several_faults_are_told_together(run, queue):
    for x in (LARGE, GOOD, INFINITE, LARGE):
        queue(x)
    with pytest.raises(Overflow, match=r"3 earlier calls.*too large; left fp16"):
        run(x=GOOD)


def test_a_fault_follows_its_result_through_other_models(machine, run, queue):
    other = machine.load()
    with pytest.raises(TrtxError, match="earlier call"):
        other(x=queue(LARGE))
    with pytest.raises(TrtxError, match="earlier call"):
        other(x=queue(LARGE), stream=machine.stream())["y"].numpy()


def test_a_result_that_is_written_again_takes_the_new_verdict(machine, run, queue):
    result = queue(GOOD)
    run(x=machine.array(LARGE), out={"y": result}, stream=machine.stream())
    with pytest.raises(TrtxError, match="too large"):
        result.numpy()
    run(x=GOOD, out={"y": result})
    assert result.numpy().tolist() == [2, 3]
