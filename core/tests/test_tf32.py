"""One process cannot have both true fp32 and TF32, and is never left to think so."""

import os

import pytest

from trtx import TrtxError
from trtx._program import tf32


@pytest.fixture
def environment(monkeypatch):
    """That of a new process with TensorRT-RTX."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(tf32, "_first", [])
    monkeypatch.setattr(tf32, "is_rtx", lambda: True)
    return os.environ


def claim(precision):
    tf32.claim(precision, simulated=False)
    return tf32.current()


@pytest.mark.parametrize(
    ("first", "value", "second"), [("fp32", "0", "tf32"), ("fp16", "0", "tf32"), ("tf32", None, "fp32")]
)
def test_the_first_precision_wins(environment, first, value, second):
    assert [claim(first), claim("bf16")] == [value, value]
    with pytest.raises(TrtxError, match=f"already used {first}, so it cannot use {second}"):
        claim(second)
    tf32.claim(second, simulated=True)
    assert claim(first) == value


@pytest.mark.parametrize(("value", "precision", "then"), [("1", "fp32", "0"), ("0", "tf32", None)])
def test_a_users_value_stays_and_unsetting_it_helps(environment, value, precision, then):
    environment[tf32.VARIABLE] = value
    with pytest.raises(TrtxError, match=f"NVIDIA_TF32_OVERRIDE={value} is set, which rules out {precision}"):
        claim(precision)
    assert environment.pop(tf32.VARIABLE) == value
    assert claim(precision) == then


def test_setting_the_variable_too_late_does_not_pass_for_true_fp32(environment):
    claim("tf32")
    environment[tf32.VARIABLE] = "0"
    with pytest.raises(TrtxError, match="only once"):
        claim("fp32")


def test_a_child_is_not_bound_by_what_its_parents_trtx_set(environment):
    claim("fp32")
    tf32._first.clear()
    assert claim("tf32") is None
