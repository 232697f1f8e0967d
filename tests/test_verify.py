"""`trtx verify` names planted faults and no innocent op, and `trtx build --max-error` mends overflow."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx._cli.main import main
from trtx.ext import Registry, installed, read_built, read_cases, read_npz, rewrite, run_trial, trials_of
from trtx_deploy import _job

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (4, 16)).astype(np.float32)


def chain(*steps, shape=(-1, 16)):
    """Each step is a type, with attributes or a second operand. Step N writes tN."""
    ops, weights = [], {}
    for number, step in enumerate(steps):
        type_, more = (step, {}) if isinstance(step, str) else step
        inputs = {"X": f"t{number - 1}" if number else "x"}
        if not isinstance(more, dict):
            inputs["Y"] = more if isinstance(more, str) else f"w{number}"
            weights.update({} if isinstance(more, str) else {f"w{number}": np.float32(more)})
        ops.append(Op(type_, inputs, {"Out": f"t{number}"}, more if isinstance(more, dict) else {}))
    return Graph({"x": TensorType("float32", shape)}, ops, [f"t{len(steps) - 1}"], weights)


def dense(size=0.4):
    return "matmul_v2", RANDOM.normal(0, size, (16, 16))


def planted(type_, spoil, graph=None, *, rewrites=(), overrides=False):
    """A registry in which `spoil(net, result, *inputs, **attrs)` follows the op's real converter.

    The fault is patched in, or comes from a package that overrides the op, which no rewrite then touches.
    """
    real = installed().converters.get(type_)

    def convert(net, *inputs, **attrs):
        return spoil(net, real(net, *inputs, **attrs), *inputs, **attrs)

    class Plugin:
        @trtx.hookimpl
        def trtx_load(self, path):
            return graph if str(path) == "model" else None

        @trtx.hookimpl
        def trtx_passes(self):
            return rewrites

        @trtx.hookimpl
        def trtx_converters(self):
            return [replace(real, convert=convert, overrides=installed().package_of[type_])] if overrides else []

    registry = Registry({"planted": Plugin()})
    if real and not overrides:
        registry.converters[type_] = replace(real, convert=convert)
    return registry


@pytest.fixture(autouse=True)
def _same_weights_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(1).bit_generator.state


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_DEVICE", "simulator")

    def run(registry, line, *more, status, x=X):
        np.savez("in.npz", x=x)
        monkeypatch.setattr(_job, "installed", lambda: registry)
        with pytest.raises(SystemExit) as exit_:
            main([*shlex.split(line), *map(str, more), "--data", "in.npz"])
        captured = capsys.readouterr()
        assert exit_.value.code == status, captured
        return captured

    return run


def blamed(shown):
    return re.search(r"The first op that goes wrong is (\S+ \(.*?\))", shown)[1]


def case_status(registry):
    (trial,) = trials_of(read_cases(*Path("verify-failures").glob("*.toml")))
    return run_trial(trial, device="simulator", registry=registry).status


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_right_model_passes(cli, precision):
    registry = planted(None, None, chain(dense(), "tanh", dense(), "relu"))
    assert "Every output is within" in cli(registry, f"verify model --precision {precision}", status=0).out
    assert not Path("verify-failures").exists()


@pytest.mark.parametrize(("precision", "factor"), [("fp32", 1.002), ("fp16", 1.2)])
def test_the_first_of_two_wrong_ops_is_named_and_written_as_a_case(cli, precision, factor):
    graph = chain(dense(), "tanh", dense(), "leaky_relu", dense(), "leaky_relu", dense())
    registry = planted("leaky_relu", lambda net, result, x, **_: result * factor, graph)
    shown = cli(registry, f"verify model --precision {precision} --keep-fp32 t1", status=1).out
    assert blamed(shown) == "leaky_relu (t3)"
    given = trtx.reference(graph.with_outputs(["t2"]), {"x": X})["t2"]
    assert f"from {given.min():.4g} to {given.max():.4g}" in shown
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_a_saturated_output_does_not_hide_a_fault(cli):
    graph = chain(dense(), "relu", ("scale", {"bias": 20.0}), "sigmoid", "assign")
    registry = planted("relu", lambda net, result, x: result * 1.1, graph)
    assert blamed(cli(registry, "verify model", status=1).out) == "relu (t1)"
    cli(registry, "verify model --max-error 1e-4", status=0)


def test_an_earlier_case_is_not_overwritten(cli):
    registry = planted("tanh", lambda net, result, x, **_: -result, chain(dense(), "tanh"))
    cli(registry, "verify model", status=1)
    cli(registry, "verify model", status=1)
    assert len(list(Path("verify-failures").glob("*.toml"))) == 2


def test_a_fault_only_for_dynamic_shapes_stays_one_in_its_case(cli):
    graph = chain(dense(), "relu", dense(), "tanh", dense())
    registry = planted("tanh", lambda net, result, x, **_: result * 1.1 if -1 in x.shape else result, graph)
    cli(registry, "verify model", status=0)
    assert blamed(cli(registry, "verify model --shape x=1x16:4x16:8x16", status=1).out) == "tanh (t3)"
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_a_part_that_cannot_be_built_alone_is_admitted(cli):
    def spoil(net, result, x, **_):
        if x.raw.is_network_input and x.raw.name != "input0":  # the name under which the planner tries each op
            raise ValueError("not alone")
        return result * 1.1

    shown = cli(planted("tanh", spoil, chain(dense(), "relu", "tanh", dense())), "verify model", status=1).out
    assert "tanh (t2)" in shown
    assert "This is not certain" in shown


def test_a_fault_that_needs_its_sizes_computed_in_the_engine(cli):
    ops = [
        Op("tanh", {"X": "x"}, {"Out": "a"}),
        Op("shape", {"Input": "a"}, {"Out": "sizes"}),
        Op("transpose2", {"X": "a"}, {"Out": "b"}, {"axis": [1, 0]}),
        Op("sigmoid", {"X": "b"}, {"Out": "c"}),
        Op("reshape2", {"X": "c", "Shape": "sizes"}, {"Out": "d"}),
        Op("exp", {"X": "d"}, {"Out": "y"}),
    ]
    graph = Graph({"x": TensorType("float32", (-1, 16))}, ops, ["y"])
    registry = planted("reshape2", lambda net, result, *_, **__: -result, graph)
    assert blamed(cli(registry, "verify model --shape 1x16:4x16:8x16", status=1).out) == "reshape2 (d)"
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_a_wrong_rewrite_is_found_though_each_op_is_right_alone(cli):
    @rewrite("relu")
    def merge(editor, op):
        if (tanh := editor.only_reader(op.writes[0], "tanh")) is not None:
            editor.replace([op, tanh], [Op("tanh", op.inputs, tanh.outputs)])

    graph = chain(dense(), "tanh", dense(), "relu", "tanh", dense(), "sigmoid")
    registry = planted(None, None, graph, rewrites=[merge])
    shown = cli(registry, "verify model", status=1).out
    assert "relu (t3), in a group of 2" in shown
    assert "tanh (t4)" in shown
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_a_fault_of_fusion_that_no_rewrite_records_is_found_by_bisection(cli):
    def when_fused(net, result, x, **_):
        fused = any(net.raw.get_layer(index).name.startswith("abs#") for index in range(net.raw.num_layers))
        return result * 1.1 if fused and not x.raw.is_network_input else result

    graph = chain(dense(), "tanh", dense(), "abs", "sigmoid", dense(), "tanh", dense())
    registry = planted("sigmoid", when_fused, graph)
    shown = cli(registry, "verify model", status=1).out
    assert "abs (t3), in a group of 2" in shown
    assert "sigmoid (t4)" in shown
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_an_op_that_overflows_only_when_cut_out_is_not_blamed(cli):
    # In the model the power's result stays in fp32 up to the logarithm. Cut out, `abs` would take it in fp16.
    large = [("scale", {"bias": 40.0}), ("pow", {"factor": 4.0}), "abs", "log", ("scale", {"bias": -14.75})]
    graph = chain(*large, "tanh", dense(), "leaky_relu")
    cli(planted(None, None, graph), "verify model --precision fp16", status=0)
    registry = planted("leaky_relu", lambda net, result, x, **_: result * 1.2, graph)
    assert blamed(cli(registry, "verify model --precision fp16", status=1).out) == "leaky_relu (t7)"


CHAOTIC = chain(*(step for _ in range(14) for step in (dense(1.5), "tanh")))


def test_rounding_that_accumulates_blames_no_op(cli):
    shown = cli(planted(None, None, CHAOTIC), "verify model --precision fp16", status=1).out
    assert "rounding has accumulated" in shown
    assert "first op" not in shown
    assert not Path("verify-failures").exists()


def test_a_fault_is_found_beneath_rounding_that_is_larger(cli):
    graph = chain(dense(), "leaky_relu", *(step for _ in range(14) for step in (dense(1.5), "tanh")))
    registry = planted("leaky_relu", lambda net, result, x, **_: result * 1.02, graph)
    assert blamed(cli(registry, "verify model --precision fp16", status=1).out) == "leaky_relu (t1)"


@pytest.mark.parametrize(
    ("type_", "spoil", "precision"),
    [
        ("hard_swish", lambda net, result, x, **_: result * 1.01, "fp32"),
        pytest.param("conv2d_transpose", lambda net, result, *_, **__: result * 0.8, "fp16", marks=pytest.mark.slow),
    ],
)
def test_a_fault_inside_a_real_detector_is_named(cli, shared, type_, spoil, precision):
    model = shared / "models" / "ppocrv3_det"
    registry, x = planted(type_, spoil, overrides=True), read_npz(model / "inputs.npz")["x"]
    ran = cli(registry, f"verify --precision {precision}", model, status=1, x=x)
    assert blamed(ran.out) == str(next(op for op in trtx.load(model).ops if op.type == type_))
    assert ran.err.count("Trying") <= 6
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


# Its squares reach a million, in a model that is otherwise tame.
OVERFLOWING = chain(
    dense(), "tanh", dense(100), ("elementwise_mul", "t2"), "abs", "sqrt", dense(0.001), "tanh", dense(), "relu"
)


def test_verify_names_the_op_that_overflows(cli):
    shown = cli(planted(None, None, OVERFLOWING), "verify model --precision fp16", status=1).out
    assert blamed(shown) == "elementwise_mul (t3)"
    assert "outside fp16's range" in shown


def test_max_error_keeps_few_ops_in_fp32(cli):
    registry = planted(None, None, OVERFLOWING)
    shown = cli(registry, "build model -o m.trtx --precision fp16 --max-error 0.01", status=0).out
    (kept,) = read_built(Path("m.trtx")).settings.keep_fp32
    assert f"({kept})" in shown
    assert f"--keep-fp32 {kept}" in shown
    got, right = trtx.open("m.trtx", registry=registry).run({"x": X})["t9"], trtx.reference(OVERFLOWING, {"x": X})["t9"]
    assert np.linalg.norm(got - right) <= 0.01 * np.linalg.norm(right)
    cli(registry, "verify m.trtx --max-error 0.01", status=0)


def test_max_error_repeats_the_ops_that_the_user_kept(cli):
    line = "build model -o m.trtx --precision fp16 --max-error 0.01 --keep-fp32 t9"
    flags = re.findall(r"--keep-fp32 (\w+)", cli(planted(None, None, OVERFLOWING), line, status=0).out)
    assert "t9" in flags
    assert tuple(flags) == read_built(Path("m.trtx")).settings.keep_fp32


def test_max_error_mends_cancellation_too(cli):
    steps = [dense(), "tanh", ("elementwise_add", [1000.0]), "abs", ("elementwise_sub", [1000.0]), "tanh", dense()]
    registry = planted(None, None, chain(*steps))
    cli(registry, "verify model --precision fp16", status=1)
    cli(registry, "build model -o m.trtx --precision fp16 --max-error 0.01", status=0)
    assert len(read_built(Path("m.trtx")).settings.keep_fp32) == 1
    cli(registry, "verify m.trtx --max-error 0.01", status=0)


def test_max_error_keeps_nothing_where_nothing_is_needed(cli):
    registry = planted(None, None, chain(dense(), "tanh"))
    assert "No op needs" in cli(registry, "build model -o m.trtx --precision fp16 --max-error 0.01", status=0).out
    assert read_built(Path("m.trtx")).settings.keep_fp32 == ()


@pytest.mark.parametrize("line", ["verify model", "build model -o m.trtx --precision fp16 --max-error 0.01"])
def test_nan_on_both_sides_is_no_proof(cli, line):
    registry, x = planted(None, None, chain(dense(), "tanh")), X.copy()
    x[0, 0] = np.nan
    assert "16 of the 64 values of the reference's 't1' are NaN" in cli(registry, line, status=0, x=x).err
    x[:, 0] = np.nan
    assert "nothing to compare. Input 'x' holds NaN." in cli(registry, line, status=2, x=x).err


def test_an_unreachable_error_writes_nothing(cli):
    registry = planted("tanh", lambda net, result, x, **_: result * 1.1, OVERFLOWING)
    assert "cannot be reached" in cli(registry, "build model -o m.trtx --precision fp16 --max-error 0.01", status=2).err
    assert not Path("m.trtx").exists()


def test_verify_on_a_gpu(gpu, cli, shared):
    model = shared / "models" / "ppocrv3_det"
    x = read_npz(model / "inputs.npz")["x"]
    registry = planted("conv2d_transpose", lambda net, result, *_, **__: result * 0.8, overrides=True)
    cli(installed(), "verify --device cuda --precision fp16", model, status=0, x=x)
    for precision in ("fp32", "fp16"):
        shown = cli(registry, f"verify --device cuda --precision {precision}", model, status=1, x=x).out
        assert blamed(shown).startswith("conv2d_transpose")
