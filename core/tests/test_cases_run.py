import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx._records.case import Origin
from trtx._records.result import to_json
from trtx.ext import Kernel, Registry, Run, Trial, make_cases, run_trial


def double(x):
    return x * 2


def refuse(x):
    raise ValueError("odd sizes")


def decline(net, x):
    raise trtx.Unsupported("not today")


CONVERTERS = [
    trtx.converter("double", reference=double, ignores=("XShape",))(lambda net, x: x * 2),
    trtx.converter("off", reference=double)(lambda net, x: x * 2 + 0.5),
    trtx.converter("off_dynamic", reference=double)(lambda net, x: x * (3 if -1 in x.shape else 2)),
    trtx.converter("off_reference", reference=lambda x: x * 3)(lambda net, x: x * 2),
    trtx.converter("both_off", reference=lambda x: x * 3)(lambda net, x: x * 3),
    trtx.converter("only_reference_refuses", reference=refuse)(lambda net, x: x * 2),
    trtx.converter("refuses", reference=refuse)(lambda net, x: refuse(x)),
    trtx.converter("buggy", reference=double)(lambda net, x: {}["key"]),
    trtx.converter("forgets", reference=double)(lambda net, x: None),
    trtx.converter("declines", reference=double)(decline),
    trtx.converter("kernel_only", reference=double)(decline),
]


@pytest.fixture(scope="module")
def run():
    kernel = Kernel(op="kernel_only", infer=lambda x: x, source="", launches=lambda *_: [])
    plugin = SimpleNamespace(
        trtx_converters=trtx.hookimpl(lambda: CONVERTERS), trtx_kernels=trtx.hookimpl(lambda: [kernel])
    )
    registry = Registry({"toys": plugin})

    def run(*types, precision="fp32", shapes="static", origin=None, **keys):
        ops = [{"type": op, "inputs": {"X": f"t{n}"}, "outputs": {"Out": f"t{n + 1}"}} for n, op in enumerate(types)]
        (case,) = make_cases({"ops": ops, "inputs": {"t0": {"value": [1, 2]}}, **keys})
        trial = Trial(case.located(origin or Origin()), precision, shapes)
        return run_trial(trial, device="simulator", registry=registry)

    return run


def test_a_right_converter_passes_with_its_counts_and_no_timing(run):
    result = run("double", "double", serialize=True, expect={"engines": 1, "outputs": {"t1": [2, 4]}})
    assert (result.status, result.engines, result.kernels, result.fallback_ops) == ("passed", 1, 0, 0)
    assert (result.device, result.max_abs_error, result.seconds) == ("simulator", 0, None)


def test_a_failure_says_what_where_and_how_to_repeat(run):
    result = run("off", name="it's off")
    assert (result.status, result.max_abs_error) == ("failed", 0.5)
    for part in ("'t1' on simulator", "[0]: got 2.5, expected 2", "tolerance.fp32 = { atol = 0.5,"):
        assert part in result.message
    assert """-k 'it'"'"'s off-fp32-static'""" in result.command
    assert run("off", tolerance={"fp32": {"atol": 0.5}}).status == "passed"


def test_dynamic_shapes_build_one_engine_for_the_range(run):
    inputs = {"t0": {"shape": [-1], "min": [1], "max": [3]}}
    assert run("off_dynamic", inputs=inputs).status == "passed"
    assert run("off_dynamic", inputs=inputs, shapes="dynamic").status == "failed"


@pytest.mark.parametrize(("op", "side"), [("off_reference", "of the reference"), ("off", "on simulator")])
def test_both_sides_are_held_to_right_values(run, tmp_path, op, side):
    np.savez(tmp_path / "right.npz", t1=[2.0, 4.0])
    for keys in ({"golden": str(tmp_path / "right.npz")}, {"expect": {"outputs": {"t1": [2, 4]}}}):
        assert side in run(op, **keys).message
        assert (run("both_off", **keys).status, run("double", **keys).status) == ("failed", "passed")


def test_right_values_for_no_compared_tensor_are_an_error(run, tmp_path):
    np.savez(tmp_path / "right.npz", [2.0, 4.0])
    result = run("double", golden=str(tmp_path / "right.npz"))
    assert result.bad_input
    assert "arr_0" in result.message


def test_a_misspelt_right_value_is_an_error(run, tmp_path):
    np.savez(tmp_path / "right.npz", t1=[2.0, 4.0], T2=[0.0, 0.0])
    result = run("double", "double", golden=str(tmp_path / "right.npz"), outputs=["t1", "t2"])
    assert result.bad_input
    assert "no 't2' but has 'T2'" in result.message


def test_a_converter_that_returns_nothing_is_told_so(run):
    assert "its converter returned None" in run("forgets").message


def test_ignored_slots_are_not_compared(run):
    ops = [{"type": "double", "inputs": {"X": "t0"}, "outputs": {"Out": "y", "XShape": "unused"}}]
    assert run(ops=ops).status == "passed"


def test_a_fallback_fails_unless_it_is_expected(run):
    result = run("double", "declines", expect={"engines": 1})
    assert result.status == "failed"
    assert "fallback_ops = 0, but got 1. declines (t2) falls back because not today" in result.message
    assert run("double", "declines", expect={"fallback_ops": 1}).status == "passed"


@pytest.mark.parametrize(
    ("op", "text", "status"),
    [("refuses", "odd", "passed"), ("refuses", "even", "failed"), ("only_reference_refuses", "odd", "failed")],
)
def test_an_expected_error_must_come_from_the_device(run, op, text, status):
    assert run(op, expect={"error": text}).status == status


def test_a_reload_that_rebuilds_is_a_failure(run, monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr("trtx._model.recipe.environment", lambda *_: {"mood": str(next(calls))})
    result = run("double", serialize=True)
    assert result.status == "failed"
    assert "could not be opened" in result.message


def test_the_simulator_never_passes_a_reference_against_itself(run):
    assert run("double", kernels="always").status == run("kernel_only").status == "skipped"
    assert run("kernel_only", expect={"outputs": {"t1": [0, 0]}}).status == "failed"
    mixed = run("double", "kernel_only")
    assert (mixed.status, mixed.kernels) == ("passed", 1)
    assert "reference of kernel_only" in mixed.message


def test_an_unknown_op_is_an_error_but_skips_a_shipped_case(run):
    result = run("doubel", expect={"error": "doubel"})
    assert (result.status, result.bad_input) == ("error", True)
    assert "'doubel'" in result.message
    assert run("doubel", origin=Origin(shipped=True)).status == "skipped"


@pytest.mark.parametrize(
    ("op", "keys", "exit_status"),
    [
        ("double", {"keep_fp32": ["double"]}, 0),
        ("off", {}, 1),
        ("buggy", {}, 1),
        ("refuses", {}, 2),
        ("double", {"keep_fp32": ["nothing"]}, 2),
        ("double", {"disable_ops": ["doubel"]}, 2),
        ("double", {"disable_ops": ["off"]}, 0),
        ("double", {"workspace": "much"}, 2),
        ("double", {"ops": [], "model": "nowhere"}, 2),
        ("double", {"kernels": "always"}, 2),
    ],
)
def test_exit_status(run, op, keys, exit_status):
    assert Run("simulator", "", True, "", 0, [run(op, **keys)]).exit_status == exit_status


def test_an_error_that_is_not_finite_is_reported(run):
    failed = run("double", inputs={"t0": {"value": [3e38]}}, expect={"outputs": {"t1": [1.0]}})
    assert "got inf" in failed.message
    assert "No tolerance would pass" in failed.message
    assert json.loads(to_json(Run("simulator", "", True, "", 0, [failed])))["results"][0]["max_abs_error"] is None


def test_keep_fp32_reaches_the_build(run):
    keys = {"inputs": {"t0": {"value": [2049]}}, "precision": "fp16", "tolerance": {"fp16": {"atol": 0, "rtol": 0}}}
    assert "got 4096" in run("double", **keys).message
    assert run("double", keep_fp32=["t1"], **keys).status == "passed"
