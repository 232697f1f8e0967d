"""One process cannot have both true fp32 and TF32, and is never left to think so. Nobody else sees the variable."""

import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import TrtxError
from trtx._model import true_fp32
from trtx._net import network, tf32
from trtx._program import builder
from trtx.ext import installed, open_device


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    monkeypatch.delenv(tf32.VARIABLE, raising=False)
    monkeypatch.setattr(tf32, "_process", tf32._Process())
    monkeypatch.setattr(tf32, "is_rtx", lambda: True)


def in_a_child():
    return (
        subprocess.run(["printenv", tf32.VARIABLE], capture_output=True, text=True, check=False).stdout.strip() or None
    )


def claim(precision):
    """The value that TensorRT would read."""
    tf32.claim(precision, simulated=False)
    with tf32.tf32_override():
        return in_a_child()


@pytest.mark.parametrize(
    ("first", "value", "second"), [("fp32", "0", "tf32"), ("fp16", "0", "tf32"), ("tf32", None, "fp32")]
)
def test_the_first_precision_wins(first, value, second):
    assert [claim(first), claim("bf16")] == [value, value]
    with pytest.raises(TrtxError, match=f"already used {first}, so it cannot use {second}"):
        claim(second)
    tf32.claim(second, simulated=True)
    assert claim(first) == value


@pytest.mark.parametrize(("value", "precision", "then"), [("1", "fp32", "0"), ("0", "tf32", None)])
def test_a_users_value_stays_and_unsetting_it_helps(monkeypatch, value, precision, then):
    monkeypatch.setenv(tf32.VARIABLE, value)
    with pytest.raises(TrtxError, match=f"NVIDIA_TF32_OVERRIDE={value} is set, which rules out {precision}"):
        claim(precision)
    assert in_a_child() == value
    monkeypatch.delenv(tf32.VARIABLE)
    assert claim(precision) == then


@pytest.mark.parametrize("value", ["0", "1"])
def test_a_value_that_the_user_sets_later_stays_too(monkeypatch, value):
    claim("fp16")
    monkeypatch.setenv(tf32.VARIABLE, value)
    assert claim("fp16") == in_a_child() == value


def test_setting_the_variable_too_late_does_not_pass_for_true_fp32(monkeypatch):
    claim("tf32")
    monkeypatch.setenv(tf32.VARIABLE, "0")
    with pytest.raises(TrtxError, match="only once"):
        claim("fp32")


def test_the_variable_goes_when_the_last_of_overlapping_loads_ends():
    claim("fp32")
    with tf32.tf32_override():
        claim("fp32")
        assert (in_a_child(), os.environ.get(tf32.VARIABLE)) == ("0", None)
    assert in_a_child() is None


@pytest.mark.parametrize("real", [False, True])
def test_only_a_build_for_a_real_device_sees_the_variable(monkeypatch, chain, recorder, real):
    seen, is_dynamic = [], builder.is_dynamic
    monkeypatch.setattr(builder, "is_dynamic", lambda step: seen.append(in_a_child()) or is_dynamic(step))
    monkeypatch.setattr(builder, "is_rtx", lambda: False)  # so that it asks for no GPU
    trtx.compile(chain("relu"), cache=False, **(recorder.options if real else {"device": "simulator"}))
    assert (seen, in_a_child()) == (["0" if real else None], None)


@pytest.mark.parametrize(("precision", "value"), [("fp32", "0"), ("fp16", "0"), ("tf32", None), (None, "0")])
def test_the_first_builder_settles_tensorrt_for_the_models_that_may_follow(monkeypatch, precision, value):
    seen, make = [], trtx.trt.Builder
    monkeypatch.setattr(trtx.trt, "Builder", lambda logger: seen.append(in_a_child()) or make(logger))
    if precision:
        tf32.claim(precision, simulated=True)
    network.Network(), network.Network()
    assert seen == [value, None]


def test_a_bare_plan_leaves_tensorrt_to_itself():
    tf32.leave_tf32()
    with tf32.making_builder(), tf32.tf32_override():
        assert in_a_child() is None


@pytest.mark.parametrize("rounds", [False, True])
def test_a_device_that_rounds_operands_is_found_out(monkeypatch, rounds):
    simulator = open_device("simulator")

    def load(*arguments):
        executable = simulator.load(*arguments)

        def run(inputs, *more, **options):
            x = inputs["x"].astype(np.float16 if rounds else np.float32).astype(np.float32)
            return executable.run({"x": x}, *more, **options)

        return SimpleNamespace(run=run, close=executable.close)

    device = SimpleNamespace(name="toy", has_tensor_cores=True, activate=simulator.activate, load=load)
    monkeypatch.setattr(builder, "is_rtx", lambda: False)
    monkeypatch.setattr(true_fp32, "is_rtx", lambda: True)
    monkeypatch.setattr(true_fp32, "_proven", set())
    if rounds:
        with pytest.raises(TrtxError, match="fp32 would run in TF32"):
            true_fp32.require_true_fp32(device, installed())
    else:
        true_fp32.require_true_fp32(device, installed())
    assert true_fp32._proven == (set() if rounds else {"toy"})


@pytest.mark.parametrize("settled", ["fp32", "tf32"])
def test_the_build_that_answers_an_overflow_is_called_what_it_is(monkeypatch, settled):
    """Else its kernels would be cached for later models in true fp32."""

    def require(device, registry):
        if settled == "tf32":
            raise TrtxError("fp32 would run in TF32")

    monkeypatch.setattr(true_fp32, "require_true_fp32", require)
    ops = [trtx.Op("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "y"})]
    graph = trtx.Graph({"x": trtx.TensorType(np.float32, [1, 1])}, ops, ["y"])
    model = trtx.compile(graph, precision="fp16", device="simulator")
    with pytest.warns(trtx.OverflowWarning, match=f"build of the model in {settled}"):
        assert model.run({"x": [[512.0]]})["y"].item() == 512**2
