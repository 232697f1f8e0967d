"""inspect, build, infer and bench, as a user runs them."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx._cli.main import main
from trtx._passes.pipeline import passes
from trtx._program.builder import build
from trtx.ext import DeviceKind, Overflow, Registry, compare, installed, is_rtx, rewrite
from trtx.tooling import UnexpectedShape, read_built, read_npz
from trtx_deploy import _job, commands, image_input

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.uniform(-1, 1, (1, 3, 8, 8)).astype(np.float32)
CONV = Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, {"paddings": [1, 1]})
WEIGHTS = {"w": RANDOM.uniform(-1, 1, (4, 3, 3, 3)).astype(np.float32)}


def unary(type_, source, result, **attrs):
    return Op(type_, {"X": source}, {"Out": result}, attrs)


def after_conv(*ops, outputs=("y",), **weights):
    return Graph({"x": TensorType("float32", (-1, 3, -1, -1))}, [CONV, *ops], outputs, {**WEIGHTS, **weights})


@trtx.converter("shy", reference=lambda x: x + 1)
def shy(net, x):
    raise trtx.Unsupported("it is shy")


def spare_scales(editor, op):
    return "Its factor is [b]precious."


NAMES = ("file", "allow_pickle", "a/b.c", "\u8f93\u51fa 1", "y.npy")
MODELS = {
    "small": after_conv(unary("relu", "c", "y")),
    "falling": after_conv(unary("shy", "c", "s"), unary("relu", "s", "y")),
    "hosted": Graph({"x": TensorType("float32", IMAGE.shape)}, [unary("shy", "x", "y")], ["y"]),
    "named": after_conv(*(unary("scale", "c", name, scale=n + 2.0) for n, name in enumerate(NAMES)), outputs=NAMES),
    "through": after_conv(unary("relu", "c", "y"), outputs=("y", "x")),
    "foreign": after_conv(
        unary("shy", "c", "s"),
        unary("frob", "s", "f"),
        unary("nitz", "f", "n"),
        unary("relu", "n", "r", tilt=2, twist=3),
        unary("tanh", "r", "y"),
    ),
    "pair": Graph(
        dict.fromkeys("ab", TensorType("float32", IMAGE.shape)),
        [Op("elementwise_add", {"X": "a", "Y": "b"}, {"Out": "y"})],
        ["y"],
    ),
    "halving": after_conv(
        *(
            Op("conv2d", {"Input": source, "Filter": "v"}, {"Output": result}, {"strides": [2, 2], "groups": 1})
            for source, result in (("c", "p0"), ("p0", "p1"), ("p1", "p2"))
        ),
        unary("leaky_relu", "p2", "y", alpha=float(np.float32(0.3))),
        v=np.ones((4, 4, 1, 1), np.float32),
    ),
    "boxes": after_conv(
        unary("reshape2", "c", "boxes", shape=[0, -1, 4]),
        unary("reshape2", "c", "logits", shape=[0, 4, -1]),
        unary("sigmoid", "logits", "scores"),
        Op(
            "multiclass_nms3",
            {"BBoxes": "boxes", "Scores": "scores"},
            {"Out": "y", "NmsRoisNum": "count"},
            {"score_threshold": 0.5, "nms_top_k": 64, "keep_top_k": 256},
        ),
        outputs=("y", "count"),
    ),
    "lookup": Graph(
        {"x": TensorType("int64", (5,))},
        [Op("gather", {"X": "w", "Index": "x"}, {"Out": "g"}), Op("arg_max", {"X": "g"}, {"Out": "y"}, {"axis": 1})],
        ["y"],
        WEIGHTS,
    ),
    "noisy": after_conv(unary("sigmoid", "c", "p"), unary("bernoulli", "p", "y")),
    "complex": after_conv(unary("reshape2", "c", "pairs", shape=[-1, 2]), unary("as_complex", "pairs", "y")),
    "picky": Graph(
        {"x": TensorType("float32", (-1, -1, -1))}, [unary("reshape2", "x", "y", shape=[0, 48, 320])], ["y"]
    ),
}


class FakeGpu:
    """The simulator, with made-up timings."""

    name, description, simulated = "fake", "a fake GPU", False

    def __init__(self):
        self._simulator = installed().devices["simulator"].open(0)
        self.activate, self.adopt = self._simulator.activate, self._simulator.adopt
        self.calls = []
        self.fault = lambda program: None

    def load(self, program, registry, store):
        def run(inputs, profile, **_):
            self.calls.append((time.perf_counter(), inputs["x"].shape))
            if fault := self.fault(program):
                raise fault
            return {}

        return SimpleNamespace(
            run=run,
            flush=lambda: None,
            close=lambda: None,
            device_seconds=lambda repeats: [n * 1e-6 for n in range(101)],
            attribute=lambda repeats: [
                ("a", ("relu (y)",), 1e-6),
                ("b", ("conv2d (c)",), 4e-6),
                ("reformat", (), 2e-6),
                ("d", ("conv2d (c)",), 3e-6),
            ],
            memory_bytes=lambda: 3 << 20,
        )


@pytest.fixture(scope="module")
def plugin():
    fake = FakeGpu()

    class Plugin:
        gpu = fake

        @trtx.hookimpl
        def trtx_load(self, path):
            return MODELS.get(str(path))

        @trtx.hookimpl
        def trtx_converters(self):
            return [shy]

        @trtx.hookimpl
        def trtx_passes(self):
            return [rewrite("scale")(spare_scales)]

        @trtx.hookimpl
        def trtx_devices(self):
            return [DeviceKind("fake", lambda index: fake)]

    return SimpleNamespace(gpu=fake, registry=Registry({"toys": Plugin()}))


@pytest.fixture
def cli(plugin, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    monkeypatch.setattr(_job, "installed", lambda: plugin.registry)
    np.savez("in.npz", x=IMAGE)

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as exit_:
            main([*line.split(), *map(str, more)])
        captured = capsys.readouterr()
        assert exit_.value.code == status, captured
        assert "--debug" not in captured.err
        return captured

    return run


def assert_right(path, graph, inputs):
    outputs, right = read_npz(path), trtx.reference(graph, inputs)
    assert list(outputs) == list(right)
    for name, values in right.items():
        np.testing.assert_allclose(outputs[name], values, rtol=1e-4, atol=1e-4)


def test_random_ops_follow_the_seed_and_a_bare_plan_names_their_key(cli):
    for name, flags in {"first": "", "second": "", "seeded": "--seed 0"}.items():
        cli(f"infer noisy --data in.npz -o {name}.npz {flags}")
    assert (read_npz("first.npz")["y"] != read_npz("second.npz")["y"]).any()
    assert_right("seeded.npz", MODELS["noisy"], {"x": IMAGE})
    assert "one more binding, trtx.key" in cli("build noisy --data in.npz -o noisy.plan").out


def test_verify_measures_a_complex_output_as_it_does_floats(cli):
    assert "Every output is within" in cli("verify complex --data in.npz --precision fp16").out


def test_inspect_lists_every_obstacle_at_once(cli):
    shown = cli("inspect foreign", status=2).out
    assert all(word in shown for word in ("frob", "nitz", "tilt = 2", "twist = 3", "because it is shy", "1 op whose"))
    report = json.loads(cli("inspect foreign --json", status=2).out)
    assert report["unsupported"] == {"frob": 1, "nitz": 1}
    assert [step["kind"] for step in report["steps"]] == ["engine", "host"]


def test_inspect_finds_sizes_that_the_model_takes(cli):
    assert "are a sample" in cli("inspect picky").out
    assert json.loads(cli("inspect picky --json").out)["inputs"]["x"]["ranges"] == ["1x48x320"]


def test_inspect_takes_the_users_shapes(cli):
    report = json.loads(cli("inspect falling --json --shape x=1x3x8x8:1x3x8x8:2x3x8x9").out)
    assert report["outputs"]["y"] == {"dtype": "float32", "shape": [-1, 4, 8, -1]}
    assert (report["sampled"], report["engines"], report["fallback_ops"]) == ([], 2, 1)


def test_inspect_gives_the_bounds_of_outputs(cli):
    shown = cli("inspect small --shape x=1x3x8x8:1x3x8x8:2x3x8x9 --shape x=3x3x5x5").out
    assert re.search(r"y .* 1x4x8x8:1x4x8x8:2x4x8x9 or 3x4x5x5", shown)


def test_inspect_offers_every_pass(cli):
    assert tuple(passes(())) == commands.PASSES
    assert all(name in cli("inspect --help").out for name in commands.PASSES)
    for name in commands.PASSES:
        shown = cli(f"inspect falling --after {name}")
        assert "= shy(X=c)" in shown.out
        assert ("are a sample" in shown.err) == (name != "load")


def test_inspect_prints_the_graph_after_a_pass(cli):
    cli("build falling -o m.trtx --precision fp16 --shape x=1x3x8x8:1x3x8x8:2x3x8x9")
    assert "float16" not in cli("inspect m.trtx --after fold").out
    lines = json.loads(cli("inspect m.trtx --after Place --json").out)["graph"]
    assert lines[0] == "input x: float32[x[0], 3, 8, x[3]]"
    assert "s = trtx.host(c)" in lines
    assert "    x~float16: float16[x[0], 3, 8, x[3]] = trtx.cast(X=x)" in lines
    assert "size x[3], from 8 to 9" in lines
    assert any(line.endswith("on the host, because it is shy") for line in lines)


def test_a_printed_graph_names_its_sizes_and_leaves_out_defaults(cli):
    shown = cli("inspect halving --after infer --shape x=1x3x8x8:1x3x8x8:1x3x8x64").out
    assert re.search(r"y: float32\[1, 4, 1, s4\].* = leaky_relu\(X=p2, alpha=0.3\)\n", shown)
    assert "groups" not in shown
    assert "size s4 = (s3 + 1), from 1 to 8\n" in shown
    assert set(re.findall(r"\bs(?:ize)?\d+", shown)) == set(re.findall(r"^size (s\d+) =", shown, re.MULTILINE))


def test_inspect_prints_what_it_can_of_a_graph_with_unsupported_ops(cli):
    assert "frob" in cli("inspect foreign --after load", status=2).out
    assert "conv2d" in cli("inspect foreign --after rewrite", status=2).out


@pytest.mark.parametrize("more", ["", "--after load", "--after place"])
def test_inspect_groups_the_reasons_of_rewrites(cli, more):
    shown = cli(f"inspect named --why {more}").out
    assert shown.count("Its factor is [b]precious.") == 1
    assert re.search(r"spare_scales\n.*\n +scale \(.*, and 2 more\n", shown)
    assert "precious" not in cli(f"inspect named {more}").out


@pytest.mark.parametrize(
    ("line", "x", "words"),
    [
        ("small --precision fp16", IMAGE * 0, "No op needs"),
        ("small", IMAGE, "Checked on --data"),
        ("small --shape x=1x3x4x4", IMAGE, "not checked on --data. "),
        ("hosted --precision fp16", IMAGE, "nothing to check"),
        ("lookup --precision fp16", np.arange(5) % 4, "No op needs"),
        ("lookup --precision fp16", np.arange(5) * 9, "not checked on --data. gather (g)"),
    ],
)
def test_data_that_only_give_shapes_still_give_a_file(cli, line, x, words):
    np.savez("in.npz", x=x)
    assert words in cli(f"build {line} --data in.npz -o m.trtx").out
    assert read_built(Path("m.trtx")).settings.keep_fp32 == ()


@pytest.mark.parametrize("x", [IMAGE, IMAGE * 0], ids=["noise", "zeros"])
def test_a_detector_that_is_built_on_any_data_passes_verify(cli, x):
    np.savez("in.npz", x=x)
    cli("build boxes --precision fp16 --data in.npz -o m.trtx")
    cli("verify m.trtx --data in.npz")


@pytest.mark.parametrize(
    ("line", "lost"),
    [("small --precision fp16", ["overflow"]), ("small --precision bf16", []), ("lookup --precision bf16", ["index"])],
)
def test_a_bare_plan_tells_of_the_checks_that_it_lacks(cli, line, lost):
    shown = cli(f"build {line} -o m.plan" + " --shape x=1x3x8x8" * line.startswith("small")).out
    assert re.findall(r"cannot notice an (\w+)", shown) == lost


def test_inspect_shows_a_built_file(cli):
    cli("build small -o m.trtx --data in.npz --precision FP16 --workspace 32MiB --keep-fp32 relu")
    shown = cli("inspect m.trtx").out
    assert all(word in shown for word in ("fp16", "33554432", "Bindings", "1x3x8x8", "conv2d (c)", "TensorRT"))
    (step,) = json.loads(cli("inspect m.trtx --json").out)["steps"]
    assert [(one["mode"], one["name"]) for one in step["bindings"]] == [("input", "x"), ("output", "y")]


def test_build_then_infer_within_each_profile(cli):
    built = cli("build small --shape x=1,3,4,4:1X3X8X8:1x3x8x8 --shape x=2x3x9x9 -o", "my model.trtx")
    assert "simulator" in built.out
    assert "Building engine" in built.err
    assert len(read_built(Path("my model.trtx")).settings.profiles) == 2
    ran = cli("infer --data in.npz -o out", "my model.trtx")
    assert "simulator" in ran.out
    assert "Building" not in ran.err
    assert_right("out", MODELS["small"], {"x": IMAGE})
    np.savez("large.npz", x=np.zeros((1, 3, 9, 9), np.float32))
    assert "outside the range" in cli("infer --data large.npz -o out", "my model.trtx", status=2).err


def test_a_flag_that_differs_from_a_built_file_is_honoured(cli):
    cli("build small -o m.trtx --data in.npz --precision fp16")
    assert "in fp16" in cli("infer m.trtx --data in.npz -o out.npz").out
    assert "built again" in cli("infer m.trtx --data in.npz -o out.npz --precision fp32").err
    assert_right("out.npz", MODELS["small"], {"x": IMAGE})


def test_any_output_name_survives(cli):
    np.savez("wide.npz", x=np.asfortranarray(IMAGE.astype(np.float64)))
    cli("infer named --data wide.npz -o out.npz")
    assert_right("out.npz", MODELS["named"], {"x": IMAGE})


def test_infer_never_simulates_unasked(cli, plugin, monkeypatch):
    if plugin.registry.devices["cuda"].count():
        pytest.skip("needs a machine with no GPU")
    monkeypatch.delenv("TRTX_DEVICE")
    assert "--device simulator" in cli("infer small --data in.npz -o out.npz", status=2).err


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"image": IMAGE}, "no input 'image'"),
        ({"x": IMAGE.astype(np.uint8)}, "astype"),
        ({"x": IMAGE[0]}, "4 axes"),
        ({"x": IMAGE.transpose(0, 2, 3, 1)}, "declares float32[-1, 3, -1, -1]"),
        ({"x": np.array([{}])}, "pickled"),
    ],
)
@pytest.mark.parametrize("command", ["infer -o out.npz", "build -o out.trtx", "verify"])
def test_wrong_data_gets_one_message(cli, tmp_path, command, arrays, words):
    np.savez("bad.npz", **arrays)
    error = cli(f"{command} small --data bad.npz", status=2).err
    assert words in error
    assert error.count("error:") == 1
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("build small -o m.trtx", "--shape x=1x3x640x640"),
        ("build small -o m.trtx --shape y=1x3x8x8", "Its inputs: x"),
        ("build small -o m.trtx --shape x=1x3x8x8:1x3x9x9", "MIN:OPT:MAX"),
        ("build small -o m.trtx --shape x=-1x3x8x8", "no -1"),
        ("build small -o m.trtx --shape x=big", "Cannot read the shape"),
        ("build small -o nowhere/m.trtx --data in.npz", "folder that exists"),
        ("build small -o . --data in.npz", "it is a folder"),
        ("build small -o in.npz --data in.npz", "reads that file"),
        ("build small -o m.trtx --shape x=1x3x8x8 --max-error 0.1", "--data"),
        ("build small -o m.trtx --data in.npz --max-error nan", "relative error"),
        ("build small -o m.trtx --data in.npz --mean 3", "--image"),
        ("build small -o m.trtx --image x --scale 1/0", "Cannot read --scale"),
        ("build falling -o m.engine --data in.npz", "shy (s) cannot be TensorRT layers, because it is shy"),
        ("build through -o m.plan --data in.npz", "'x' is computed by no op"),
        ("build small -o m.plan --data in.npz --kernels always", "cannot hold CUDA kernels"),
        ("infer small --data in.npz -o in.npz", "reads that file"),
        ("infer small --data in.npz -o m.trtx", "names a built model"),
        ("infer small --data in.npz -o m.engine", "names a built model"),
        ("build small -o out.NPZ --data in.npz", "names a file of arrays"),
        ("build small -o out/ --data in.npz", "such as out/NAME.trtx"),
        ("infer small -o out/. --data in.npz", "such as out/NAME.npz"),
        ("infer small -o out.json --data in.npz", "End the name in .npz"),
        ("build small -o inference.pdiparams --data in.npz", "names a model's graph or weights"),
        ("infer through -o y.npy --data in.npz", "outputs are y, x. Give -o y.npz"),
        ("verify small --data in.npz --out in.npz/cases", "in.npz is a file"),
        ("infer small --data none.npz -o out.npz", "Cannot read none.npz"),
        ("infer none --data in.npz -o out.npz", "no model at none"),
        ("bench small --data in.npz", "no timing"),
        ("inspect small --after fusion", "There is no pass 'fusion'. Give --after one of: load, infer"),
    ],
)
def test_bad_flags_are_refused_before_any_build(cli, tmp_path, line, words):
    error = cli(line, status=2).err
    assert words in error
    assert "Building" not in error
    assert [path.name for path in tmp_path.iterdir()] == ["in.npz"]


@pytest.mark.parametrize("command", ["build", "infer"])
@pytest.mark.parametrize("name", ["small/weights", "other/inference.pdiparams", "other/model.json", "other/fc.w_0"])
def test_no_models_files_are_written_over(cli, tmp_path, command, name):
    (weights := tmp_path / name).parent.mkdir()
    weights.write_text("precious")
    assert "Building" not in cli(f"{command} small --data in.npz -o {name}", status=2).err
    assert weights.read_text() == "precious"


@pytest.mark.parametrize("line", ["build small -o out.bin", "infer small -o out.bin", "build small -o out.plan"])
def test_a_command_replaces_its_own_earlier_output(cli, line):
    for _ in range(2):
        assert "Wrote out." in cli(f"{line} --data in.npz").out


def test_one_input_and_one_output_may_be_npy_files(cli):
    np.save("x.npy", IMAGE)
    for line in ("inspect small", "build small -o m.trtx", "verify m.trtx", "infer m.trtx -o y.npy"):
        cli(f"{line} --data x.npy")
    right = trtx.reference(MODELS["small"], {"x": IMAGE})["y"]
    np.testing.assert_allclose(np.load("y.npy"), right, rtol=1e-4, atol=1e-4)
    assert "np.savez(FILE, **{'a': ..., 'b': ...})" in cli("inspect pair --data x.npy", status=2).err


def test_a_file_of_data_is_known_by_its_content(cli):
    np.save("x.npy", IMAGE)
    Path("x.npy").rename("array.npz")
    Path("in.npz").rename("archive.npy")
    for name in ("array.npz", "archive.npy"):
        assert "1x3x8x8" in cli(f"inspect small --data {name}").out


def test_outputs_do_not_replace_a_built_file_of_any_name(cli):
    cli("build small --data in.npz -o built")
    assert "is not a .npz file" in cli("infer small --data in.npz -o built", status=2).err
    assert read_built(Path("built")).graph.outputs == ("y",)


def test_a_file_is_not_built_again_for_data_that_it_cannot_take(cli):
    cli("build small --shape x=1x3x4x4 -o m.trtx")
    assert "outside the range" in cli("build m.trtx --data in.npz -o again.trtx", status=2).err
    cli("build m.trtx --data in.npz --shape x=1x3x8x8 -o again.trtx")


def test_verify_refuses_to_compare_the_reference_with_itself(cli):
    assert "nothing to check" in cli("verify hosted --data in.npz", status=2).err


def test_a_failed_build_leaves_the_old_file(cli, tmp_path):
    assert "it is shy" in cli("build falling -o m.trtx --data in.npz").err
    before = (tmp_path / "m.trtx").read_bytes()
    assert "it is shy" in cli("build m.trtx -o m.trtx --fallback error", status=2).err
    assert (tmp_path / "m.trtx").read_bytes() == before


def in_fresh_process(*arguments):
    environment = {name: value for name, value in os.environ.items() if "TF32" not in name}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("more", [pytest.param((), marks=pytest.mark.slow), ("--max-error", 0.01)])
def test_a_bare_plan_is_built_without_the_tf32_variable(cli, tmp_path, more):
    cli("build small -o m.trtx --data in.npz")
    shown = in_fresh_process("-m", "trtx", "build", "m.trtx", "-o", "m.engine", "--data", "in.npz", *more)
    assert "loads only with" not in shown
    assert (
        ("in TF32" in shown) == ("a bare plan, in tf32" in shown) == ("a bare plan, in fp32" not in shown) == is_rtx()
    )
    plan = read_built(tmp_path / "m.trtx").program.engines[0].plan
    assert (tmp_path / "m.engine").read_bytes()[:4] == plan[:4]
    assert "bare TensorRT plan" in cli("inspect m.engine", status=2).err


def test_plain_tensorrt_loads_a_bare_plan(gpu, cli):
    cli("build small -o m.trtx --data in.npz")
    in_fresh_process("-m", "trtx", "build", "m.trtx", "-o", "m.engine", "--device", "cuda")
    script = (
        f"import {trtx.trt.__name__} as trt; runtime = trt.Runtime(trt.Logger());"
        "engine = runtime.deserialize_cuda_engine(open('m.engine', 'rb').read());"
        "print(engine.create_execution_context().get_tensor_shape('y'))"
    )
    assert "(1, 4, 8, 8)" in in_fresh_process("-c", script)


@pytest.fixture
def fake_gpu(plugin, monkeypatch):
    """TensorRT cannot tune for it, so it gets portable plans."""
    monkeypatch.setattr("trtx._model.recipe.build", lambda *arguments, portable: build(*arguments))
    plugin.gpu.calls.clear()
    return plugin.gpu


def test_bench_reports_what_the_device_measures(cli, fake_gpu):
    report = json.loads(cli("bench small --shape 2x3x8x8 --device fake --warmup 0.1 --seconds 0 --json").out)
    assert report["device_us"] == {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100, "mean": 50}
    assert [(row["ops"], row["us"], row["share"]) for row in report["ops"]] == [
        (["conv2d (c)"], 7, 0.7),
        ([], 2, 0.2),
        (["relu (y)"], 1, 0.1),
    ]
    assert (report["memory_bytes"], report["inputs"], report["calls"]) == (3 << 20, {"x": [2, 3, 8, 8]}, 10)
    first_measured = fake_gpu.calls[-10][0]
    assert first_measured - fake_gpu.calls[0][0] > 0.05


def test_bench_runs_a_built_file_at_a_shape_in_its_range(cli, fake_gpu):
    cli("build small -o m.trtx --shape x=1x3x4x4:1x3x8x8:2x3x9x9 --device fake")
    shown = cli("bench m.trtx --shape x=2x3x5x5 --device fake --warmup 0 --seconds 0")
    assert "Building" not in shown.err
    assert fake_gpu.calls[-1][1] == (2, 3, 5, 5)
    assert all(word in shown.out for word in ("a fake GPU", "70.0%", "conv2d (c)", "3.0 MiB", "made-up"))


def test_bench_measures_the_build_that_answers(cli, fake_gpu, monkeypatch):
    monkeypatch.setattr(fake_gpu, "fault", lambda program: program.engines[0].status and Overflow("It is too large."))
    line = "bench small --data in.npz --precision fp16 --device fake --warmup 0 --seconds 0"
    report = json.loads(cli(f"{line} --json").out)
    assert report["precision"] == "fp32"
    assert "trtx build small -o small.trtx --precision fp16 --data in.npz" in report["overflow"]
    assert "It is too large. So a build in fp32 answers" in cli(line).out


@pytest.mark.parametrize("command", ["verify", "bench --warmup 0 --seconds 0", "build -o m.trtx --max-error 0.1"])
def test_answers_from_the_host_prove_nothing(cli, fake_gpu, monkeypatch, command):
    monkeypatch.setattr(fake_gpu, "fault", lambda program: program.engines and UnexpectedShape("It is too wide."))
    line = "small --data in.npz --device fake"
    assert "The engines cannot run these inputs" in cli(f"{command} {line}", status=2).err
    assert "not checked" in cli(f"build -o m.trtx {line}").out


def test_bench_on_a_gpu(gpu, cli):
    line = "bench small --shape x=1x3x64x64 --precision fp16 --device cuda --warmup 0.2 --seconds 0.2 --json"
    report = json.loads(cli(line).out)
    assert min(report["device_us"]["p50"], report["host_us"]["p50"], report["memory_bytes"]) > 0
    assert "conv2d (c)" in [op for row in report["ops"] for op in row["ops"]]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("mean", "scale"), [(127.5, 1 / 64), ([123, 100, 20], [0.01, 0.02, 0.005])])
def test_images_are_prepared_inside_the_engine(precision, mean, scale):
    image = RANDOM.integers(0, 256, (2, 5, 7, 3), np.uint8)
    graph = image_input(MODELS["small"], "x", mean=mean, scale=scale)
    assert graph.inputs == {"x": TensorType("uint8", (-1, -1, -1, 3))}
    model = trtx.compile(
        graph, precision=precision, shapes={"x": ((1, 2, 2, 3), (1, 8, 8, 3), (2, 8, 8, 3))}, device="simulator"
    )
    assert len(model.program.steps) == len(model.program.engines) == 1
    prepared = ((image - np.float32(mean)) * np.float32(scale)).transpose(0, 3, 1, 2)
    right = trtx.reference(MODELS["small"], {"x": prepared})["y"]
    assert compare(model.run({"x": image})["y"], right, precision).problem == ""


@pytest.mark.parametrize(
    ("model", "name", "mean", "words"),
    [
        ("small", "y", 0, "no input 'y'"),
        ("small", "x", [1, 2], "2 values for 3 channels"),
        ("small", "x", float("nan"), "finite"),
        ("small", "x", "dark", "finite"),
        ("picky", "x", 0, "NCHW"),
        ("through", "x", 0, "also an output"),
    ],
)
def test_image_input_refuses(model, name, mean, words):
    with pytest.raises(trtx.TrtxError, match=words):
        image_input(MODELS[model], name, mean=mean, scale=1)


def test_a_file_built_for_images_takes_them(cli):
    image = RANDOM.integers(0, 256, (1, 5, 7, 3), np.uint8)
    np.savez("image.npz", x=image)
    cli("build small -o m.trtx --data image.npz --image x --mean 1,2,3 --scale 1/255")
    assert "already takes uint8" in cli("infer m.trtx --data image.npz -o out.npz --image x", status=2).err
    cli("infer m.trtx --data image.npz -o out.npz")
    assert_right("out.npz", MODELS["small"], {"x": ((image - np.float32([1, 2, 3])) / 255).transpose(0, 3, 1, 2)})


def test_a_real_model_goes_from_folder_to_inference(cli, shared):
    model = shared / "models" / "pplcnet_textline_ori"
    assert "1 engine, 0 kernels, 0 ops on the host" in cli("inspect", model).out
    cli("infer -o out.npz", model, "--data", model / "inputs.npz")
    for name, right in read_npz(model / "expected.npz").items():
        np.testing.assert_allclose(read_npz("out.npz")[name], right, atol=1e-5)


def test_the_commands_import_nothing_heavy():
    script = "import sys, trtx_deploy.commands; print([m for m in ('numpy', 'trtx.ext') if m in sys.modules])"
    assert in_fresh_process("-c", script).strip() == "[]"
