"""`trtx verify` names planted faults and no innocent op, and `trtx build --data` mends overflow."""

import re
import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx._cli.main import main
from trtx.ext import Registry, installed, is_rtx, open_device, read_cases, rewrite, run_trial, trials_of
from trtx.tooling import build, read_built, read_npz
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

    The fault is patched in, or comes from a package that overrides the op, which no rewrite then touches. That one
    declares no form, so no fused kernel takes the place of its layers either.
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
            if not overrides:
                return []
            return [replace(real, convert=convert, traits=(), overrides=installed().package_of[type_])]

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


def ranking():
    """The best rows of x, by the exponential of their first column."""
    ops = [
        Op("slice", {"Input": "x"}, {"Out": "first"}, {"axes": [1], "starts": [0], "ends": [1], "decrease_axis": [1]}),
        Op("exp", {"X": "first"}, {"Out": "scores"}),
        Op("top_k_v2", {"X": "scores"}, {"Out": "best", "Indices": "places"}, {"k": 3}),
        Op("gather", {"X": "x", "Index": "places"}, {"Out": "rows"}),
    ]
    return Graph({"x": TensorType("float32", X.shape)}, ops, ["rows", "best"])


def test_rows_with_nearly_the_same_score_may_change_places_but_an_op_may_not_misorder_them(cli):
    x = X.copy()
    x[:, 0] = 0.5, 0.5 + 1e-6, 0.9, 0.1
    nudged = planted("exp", lambda net, y, *_: y + net.constant(np.float32([1e-5, 0, 0, 0])), ranking())
    assert "2 rows came in another order" in cli(nudged, "verify model", status=0, x=x).out
    assert "within 0.0001" in cli(nudged, "build model -o model.trtx --max-error 1e-4", status=0, x=x).out
    swapped = planted(
        "top_k_v2", lambda net, ys, *_, **__: [net.gather(y, np.int32([1, 0, 2]), 0) for y in ys], ranking()
    )
    assert blamed(cli(swapped, "verify model", status=1, x=x).out).startswith("top_k_v2")
    assert "cannot be reached" in cli(swapped, "build model -o model.trtx --max-error 1e-4", status=2, x=x).err


@pytest.mark.parametrize(("type_", "order"), [("exp", [1, 0, 2, 3]), ("gather", [2, 1, 0])])
def test_rows_that_a_fault_before_or_after_the_ranking_op_moves_are_wrong(cli, type_, order):
    x = X.copy()
    x[:, 0] = 0.5, 0.3, 0.9, 0.1
    graph = ranking().with_outputs(["rows"])
    registry = planted(type_, lambda net, y, *_, **__: net.gather(y, np.int32(order), 0), graph)
    assert blamed(cli(registry, "verify model", status=1, x=x).out).startswith(type_)
    assert "is not within" in cli(registry, "build model -o model.trtx", status=0, x=x).out


def test_the_best_scores_of_one_sample_may_not_stand_for_those_of_another(cli):
    graph = chain("exp", ("top_k_v2", {"k": 5}), shape=X.shape)
    registry = planted("exp", lambda net, y, *_: net.gather(y, np.int32([1, 0, 2, 3]), 0), graph)
    assert blamed(cli(registry, "verify model", status=1).out).startswith("exp")


def looping():
    steps = [("relu", "now", "a", {}), ("tanh", "a", "next", {}), ("scale", "turn", "next_turn", {"bias": 1.0})]
    ops = [Op(type_, {"X": x}, {"Out": out}, attrs) for type_, x, out, attrs in steps]
    ops.append(Op("less_than", {"X": "next_turn", "Y": "count"}, {"Out": "goes_on"}))
    body = trtx.Region.of(["now", "turn"], ops, ["goes_on", "next", "next_turn"])
    loop = Op("while", {"Condition": "always", "X": ["x", "zero"]}, {"Out": ["y", "turns"]}, {}, {"body": body})
    weights = {"always": np.array([True]), "zero": np.int64([0]), "count": np.int64([3])}
    return Graph({"x": TensorType("float32", X.shape)}, [loop], ["y"], weights)


def test_the_body_of_a_loop_is_not_taken_for_a_bare_plan(cli):
    assert "a loop or a branch" in cli(planted("", None, looping()), "build model -o model.plan", status=2).err
    assert not Path("model.plan").exists()


def test_a_fault_inside_a_loop_is_named(cli):
    registry = planted("tanh", lambda net, result, x: result * 1.1, looping())
    assert blamed(cli(registry, "verify model", status=1).out) == "tanh (next)"
    assert case_status(registry) == "failed"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_right_model_passes(cli, precision):
    registry = planted(None, None, chain(dense(), "tanh", dense(), "relu"))
    assert "Every output is within" in cli(registry, f"verify model --precision {precision}", status=0).out
    assert not Path("verify-failures").exists()


@pytest.mark.skipif(not is_rtx(), reason="the shortfall is TensorRT-RTX's")
@pytest.mark.parametrize(("on_a_gpu", "shortfall", "status"), [(True, 7e-7, 0), (True, 3e-6, 1), (False, 7e-7, 1)])
def test_the_bound_in_fp32_follows_from_how_far_a_gpus_sums_fall_short(cli, monkeypatch, on_a_gpu, shortfall, status):
    graph = chain(*[("matmul_v2", np.eye(16)), "relu"] * 12, ("scale", {"scale": 25.0}), "exp")
    registry = planted("matmul_v2", lambda net, result, *_, **__: result * (1 - shortfall), graph, overrides=True)
    monkeypatch.setattr(type(open_device("simulator", registry)), "simulated", not on_a_gpu)
    monkeypatch.setattr("trtx._model.recipe.build", lambda *arguments, portable: build(*arguments))
    monkeypatch.setattr("trtx._model.api.require_true_fp32", lambda *_: None)
    cli(registry, "verify model", status=status)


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


# Its second pair of products reaches a million, which no analysis foresees.
LOUD_STEPS = [dense(), "relu", dense(300), dense(300), dense(1e-5), "tanh", dense(), "tanh"]
LOUD = chain(*LOUD_STEPS)


def assert_needs_no_fp32(registry, x=X):
    with warnings.catch_warnings():
        warnings.simplefilter("error", trtx.OverflowWarning)
        trtx.open("m.trtx", registry=registry).run({"x": x})


def kept_ops():
    return read_built(Path("m.trtx")).settings.keep_fp32


def test_verify_names_the_op_that_overflows_and_a_command_that_avoids_it(cli):
    registry = planted(None, None, LOUD)
    shown = cli(registry, "verify model --precision fp16 --shape x=1x16:4x16:8x16 --keep-fp32 t0", status=0).out
    assert "these answers come from a build in fp32" in shown
    assert "leave the range of fp16 is matmul_v2 (t3): 't3' reaches" in shown
    assert not Path("verify-failures").exists()
    cli(registry, re.search(r": trtx (build .*)", shown)[1], status=0)
    assert "fp32" not in cli(registry, "verify model.trtx", status=0).out
    settings = read_built(Path("model.trtx")).settings
    assert (settings.precision, str(settings.profiles[0]["x"])) == ("fp16", "1x16:4x16:8x16")
    assert "t0" in settings.keep_fp32


def overflows_inside(net, result, x, **_):
    return result * 3e4 * 3e4 / 3e4 / 3e4


@pytest.mark.parametrize(
    "graph",
    [
        chain(dense(), "leaky_relu", dense()),
        chain(dense(), "leaky_relu", ("scale", {"bias": 30.0}), "abs", "tanh", dense()),
        chain(dense(), "leaky_relu", *LOUD_STEPS),
    ],
    ids=["alone", "hidden", "before a true overflow"],
)
def test_fp32_does_not_cover_for_a_converter_that_overflows_inside(cli, graph):
    registry = planted("leaky_relu", overflows_inside, graph)
    cli(registry, "verify model", status=0)
    assert blamed(cli(registry, "verify model --precision fp16", status=1).out) == "leaky_relu (t1)"
    assert (case_status(registry), case_status(installed())) == ("failed", "passed")


def test_a_true_overflow_does_not_cover_for_a_fault_in_fp16(cli):
    def spoil(net, result, x, **_):
        return result * 1.2 if result.dtype == np.float16 else result

    registry = planted("leaky_relu", spoil, chain(*LOUD_STEPS, "leaky_relu"))
    assert blamed(cli(registry, "verify model --precision fp16", status=1).out) == "leaky_relu (t8)"


def test_a_fault_in_the_answers_from_fp32_is_named(cli):
    registry = planted("leaky_relu", lambda net, result, x, **_: result * 1.2, chain(*LOUD_STEPS, "leaky_relu"))
    assert blamed(cli(registry, "verify model --precision fp16", status=1).out) == "leaky_relu (t8)"


def test_infer_says_that_fp32_answered(cli):
    ran = cli(planted(None, None, LOUD), "infer model -o y.npy --precision fp16", status=0)
    assert "computed in fp32" in ran.out
    assert "trtx build model -o model.trtx --precision fp16 --data in.npz" in ran.err
    assert ran.err.count("warning") == 1
    np.testing.assert_allclose(np.load("y.npy"), trtx.reference(LOUD, {"x": X})["t7"], atol=1e-4)


def test_build_keeps_in_fp32_what_overflows_on_the_data(cli):
    registry = planted(None, None, LOUD)
    assert "a value leaves the range of fp16" in cli(registry, "build model -o m.trtx --precision fp16", status=0).out
    assert kept_ops() == ("t3",)
    assert_needs_no_fp32(registry)
    assert "fp32" not in cli(registry, "verify m.trtx", status=0).out
    assert "No further op" in cli(registry, "build m.trtx -o m.trtx --workspace 64MiB", status=0, x=X * 0).out
    assert kept_ops() == ("t3",)


def test_every_reader_of_a_large_tensor_is_kept(cli):
    first, second = (RANDOM.uniform(0.001, 0.002, (n, n)).astype(np.float32) for n in (16, 4))
    loud = chain(*LOUD_STEPS[:4])
    readers = [
        Op("matmul_v2", {"X": "t3", "Y": "a"}, {"Out": "a.out"}),
        Op("matmul_v2", {"X": "b", "Y": "t3"}, {"Out": "b.out"}),
    ]
    graph = Graph(loud.inputs, [*loud.ops, *readers], ["a.out", "b.out"], {**loud.weights, "a": first, "b": second})
    registry = planted(None, None, graph)
    cli(registry, "verify model --precision fp16", status=0)
    cli(registry, "build model -o m.trtx --precision fp16", status=0)
    assert kept_ops() == ("a.out", "b.out", "t3")
    assert_needs_no_fp32(registry)


def test_the_search_builds_nothing_in_fp32(cli, monkeypatch):
    monkeypatch.setattr(trtx.Model, "run", lambda *_, **__: pytest.fail("It may answer from another build."))
    cli(planted(None, None, LOUD), "build model -o m.trtx --precision fp16", status=0)


@pytest.mark.parametrize("name", ["m.trtx", "m.plan"])
def test_an_overflow_counts_even_if_the_outputs_are_right(cli, name):
    graph = chain(*LOUD_STEPS[:4], "tanh", dense())
    assert "--keep-fp32 t3" in cli(planted(None, None, graph), f"build model -o {name} --precision fp16", status=0).out


@pytest.mark.parametrize("name", ["m.trtx", "m.plan"])
def test_build_looks_before_a_last_sigmoid_as_verify_does(cli, name):
    large, line = np.full(16, 1000.0), f"build model -o {name} --precision fp16"
    steps = [dense(), "tanh", ("elementwise_add", large), "abs", ("elementwise_sub", large), dense(0.01), "sigmoid"]
    registry = planted(None, None, chain(*steps))
    assert "No op needs" in cli(registry, f"{line} --max-error 0.03", status=0).out
    assert "tensor before it" in cli(registry, "verify model --precision fp16", status=1).out
    flags = re.search("without the search: (.*)", cli(registry, line, status=0).out)[1]
    cli(registry, f"verify model --precision fp16 {flags}", status=0)


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_data_that_are_not_finite_widen_only_what_the_rest_needs(cli, broken):
    x = X.copy()
    x[0, 0] = broken
    for graph, needed in ((chain(dense(), "relu", dense(), "abs", dense()), ()), (LOUD, ("t3",))):
        registry = planted(None, None, graph)
        assert "set to 0" in cli(registry, "build model -o m.trtx --precision fp16", status=0, x=x).out
        assert kept_ops() == needed
        assert "The data hold NaN or infinity" in cli(registry, "verify m.trtx", status=0, x=x).out


def test_a_plain_build_that_passes_takes_one_reference_and_the_cache(cli):
    registry, line = planted(None, None, chain(dense(), "tanh", dense(), "softmax")), "build model -o m.trtx"
    cli(registry, f"{line} --precision fp16", status=0)
    built = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trtx._model.recipe.build", lambda *_, **__: built.append(1))
        patch.setattr("trtx_deploy._widen.Ranges", None)
        assert cli(registry, f"{line} --precision fp16", status=0).err.count("Running the reference") == 1
    assert not built


@pytest.mark.parametrize(("precision", "needed"), [("fp32", ()), ("fp16", ("t3",))])
def test_out_of_reach_of_the_bound_the_best_build_is_written(cli, precision, needed):
    registry = planted("leaky_relu", lambda net, result, x, **_: result * 1.2, chain(*LOUD_STEPS, "leaky_relu"))
    assert "is not within" in cli(registry, f"build model -o m.trtx --precision {precision}", status=0).out
    assert kept_ops() == needed


def test_an_all_nan_reference_still_gives_a_file(cli):
    registry = planted(None, None, chain(dense(), "tanh"))
    shown = cli(registry, "build model -o m.trtx --precision fp16", status=0, x=X * np.nan).out
    assert "not checked" in shown
    assert "all NaN" in shown
    assert kept_ops() == ()


def test_max_error_keeps_few_ops_in_fp32(cli):
    registry = planted(None, None, LOUD)
    shown = cli(registry, "build model -o m.trtx --precision fp16 --max-error 0.01", status=0).out
    assert kept_ops() == ("t3",)
    assert "matmul_v2 (t3)" in shown
    assert "--keep-fp32 t3" in shown
    assert_needs_no_fp32(registry)
    got, right = trtx.open("m.trtx", registry=registry).run({"x": X})["t7"], trtx.reference(LOUD, {"x": X})["t7"]
    assert np.linalg.norm(got - right) <= 0.01 * np.linalg.norm(right)
    cli(registry, "verify m.trtx --max-error 0.01", status=0)


def test_max_error_repeats_the_ops_that_the_user_kept(cli):
    line = "build model -o m.trtx --precision fp16 --max-error 0.01 --keep-fp32 t7"
    flags = re.findall(r"--keep-fp32 (\w+)", cli(planted(None, None, LOUD), line, status=0).out)
    assert tuple(flags) == kept_ops() == ("t3", "t7")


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
    registry = planted("tanh", lambda net, result, x, **_: result * 1.1, LOUD)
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
