"""How a model turns to its build in fp32. On the pretended driver, an engine with checks overflows at infinity."""

import threading
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, OverflowWarning, TensorType, converter, hookimpl
from trtx.ext import DeviceKind, Overflow, Registry

QUIET, LOUD = [1, 2], [np.inf, 2]


@pytest.fixture
def model(machine):
    """Gives x + 1 in fp16, and x + 2 in fp32."""

    def load(program, registry, store):
        lines = ["y = engine! x"] if program.engines[0].status else ["t = engine x", "y = engine t"]
        return machine.load(*lines).executable

    # As a simulated device, it lets TensorRT build with no GPU.
    device = SimpleNamespace(
        name="pretended", description="", simulated=True, activate=nullcontext, adopt=machine.device.adopt, load=load
    )

    class Plugin:
        @hookimpl
        def trtx_converters(self):
            return [converter("plus", reference=lambda x: x + 1, numerics="heavy")(lambda net, x: x + 1)]

        @hookimpl
        def trtx_devices(self):
            return [DeviceKind("pretended", lambda index: device, simulated=True)]

    graph = Graph({"x": TensorType("float32", [2])}, [Op("plus", {"X": "x"}, {"Out": "y"})], ["y"])
    return trtx.compile(graph, precision="fp16", device="pretended", cache=False, registry=Registry({"p": Plugin()}))


@pytest.fixture
def queue(machine, model):
    stream = machine.stream()
    return lambda x: model.run({"x": machine.array(x)}, stream=stream)["y"]


@pytest.mark.parametrize("told_by", ["the result", "a call on the stream", "a call that waits"])
def test_after_one_error_the_calls_on_a_stream_are_answered_in_fp32(machine, model, queue, told_by):
    before, wrong, after = queue(QUIET), queue(LOUD), queue(QUIET)
    machine.driver.synchronize()
    tell = {"the result": wrong.numpy, "a call on the stream": lambda: queue(LOUD)}
    with pytest.raises(Overflow, match=r"An earlier call.*Repeat what failed"):
        tell.get(told_by, lambda: model.run({"x": np.float32(QUIET)}))()
    with pytest.warns(OverflowWarning) as caught:
        repeated = [queue(LOUD), queue(QUIET)]
    assert [warning.filename for warning in caught] == [__file__]
    assert [one.numpy().tolist() for one in (before, after, *repeated)] == [[2, 3], [2, 3], [np.inf, 4], [3, 4]]
    assert model.run({"x": np.float32(QUIET)})["y"].tolist() == [2, 3]
    with pytest.raises(Overflow):
        wrong.numpy()
    model.close()


def test_an_overflow_that_is_still_queued_at_the_switch_is_told(queue):
    first, _ = queue(LOUD), queue(LOUD)
    with pytest.raises(Overflow):
        first.numpy()
    with pytest.raises(Overflow, match="An earlier call"):
        queue(QUIET)
    with pytest.warns(OverflowWarning):
        assert queue(QUIET).numpy().tolist() == [3, 4]


@pytest.mark.parametrize("call", ["from NumPy", "from NumPy on a stream", "on the GPU", "in place on a stream"])
def test_a_call_that_waits_is_answered_at_once(machine, model, queue, call):
    x = np.float32(LOUD) if "NumPy" in call else machine.array(LOUD)
    stream, out = machine.stream() if "stream" in call else None, {"y": x} if "in place" in call else None
    with pytest.warns(OverflowWarning, match="left fp16"):
        y = model.run({"x": x}, stream=stream, out=out)["y"]
    machine.driver.synchronize()
    assert (x.values if out else np.asarray(y)).tolist() == [np.inf, 4]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert queue(LOUD).numpy().tolist() == [np.inf, 4]


def test_calls_that_overflow_together_get_one_build_in_fp32_which_holds_up_no_other_call(machine, model):
    all_in, building, go = threading.Barrier(3), threading.Event(), threading.Event()
    machine.driver.on_wait = lambda _: all_in.wait(20)

    def on_context():
        if threading.current_thread().name.startswith("trtx-call"):
            machine.driver.on_wait = lambda _: None
            building.set()
            assert go.wait(20)

    machine.on_context = on_context
    with pytest.warns(OverflowWarning) as caught:  # noqa: PT031
        calls = [model.submit({"x": np.float32([np.inf, n])}) for n in range(3)]
        assert building.wait(20)
        assert model.run({"x": np.float32(QUIET)})["y"].tolist() == [2, 3]
        go.set()
        assert [call.result(20)["y"][1] for call in calls] == [2, 3, 4]
    assert (len(caught), len(machine.executables)) == (1, 2)


def test_the_wrong_result_of_an_overflow_is_no_input_for_the_build_in_fp32(machine, model, queue):
    wrong = queue(LOUD)
    with pytest.raises(Overflow):
        wrong.numpy()
    with pytest.warns(OverflowWarning):
        follower = model.run({"x": wrong}, stream=machine.stream())["y"]
    with pytest.raises(Overflow, match="An earlier call"):
        follower.numpy()
