"""Holds the docs to the code and the benchmark, and runs the examples of plugins as installed packages."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import report
import tomli

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import (
    BFLOAT16,
    Buffer,
    KernelCall,
    KernelStep,
    Registry,
    Scratch,
    Settings,
    installed,
    plan,
    read_cases,
    run_trial,
    trials_of,
)

DOCS = Path(__file__).parent.parent / "docs"
HOOKS_PAGE, FLOW_PAGE = ((DOCS / name).read_text("utf-8") for name in ("hooks.md", "control-flow.md"))


def test_the_list_of_ops_is_not_stale():
    page = runpy.run_path(DOCS / "generate_ops.py")["page"]()
    assert (DOCS / "ops.md").read_text("utf-8") == page, "run `make generated`"


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_figures_are_the_benchmarks(page):
    assert page.read_text("utf-8") == report.filled(page), "run benchmarks/report.py"


def test_every_op_of_paddles_own_back_end_is_offered(shared):
    assert set(re.findall(r"^\w+", (shared / "ops.txt").read_text("utf-8"), re.MULTILINE)) <= set(
        installed().converters
    )


def test_every_hook_is_documented():
    documented = set(re.findall(r"^\| `(trtx_\w+)\(", HOOKS_PAGE, re.MULTILINE))
    assert documented == {name for name, hook in vars(installed().manager.hook).items() if hook.spec}


@pytest.fixture
def examples(tmp_path):
    """Each Python block as the file that its first line names."""
    for name, code in re.findall(
        r"^```python\n# (\w+\.py)\n(.*?)^```", HOOKS_PAGE + FLOW_PAGE, re.MULTILINE | re.DOTALL
    ):
        (tmp_path / name).write_text(code)
    return tmp_path


def registry_with(file):
    return Registry({file.stem: SimpleNamespace(**runpy.run_path(file))})


def graph_of(op_type, count, shape):
    ops = [Op(op_type, {"X": f"t{index}"}, {"Out": f"t{index + 1}"}) for index in range(count)]
    return Graph({"t0": TensorType(np.float32, shape)}, ops, [f"t{count}"])


def test_the_kernel_is_chosen_and_compiles(examples):
    graph, registry = graph_of("relu", 1, (3, 100)), registry_with(examples / "relu_kernel.py")
    (step,) = plan(graph, Settings.of(graph, kernels="always"), registry).steps
    assert isinstance(step, KernelStep)

    pytest.importorskip("cuda.bindings.nvrtc", reason="needs cuda-bindings")
    from trtx_cuda.nvrtc import compile_source

    kernel, x, out = registry.kernels["relu"], Buffer("x", BFLOAT16, (3, 100)), Buffer("out", np.dtype("f2"), (3, 100))
    (launch,) = kernel.launches(KernelCall({"Out": [out]}, Scratch(4), 1), x)
    assert (list(launch.grid), list(launch.block)) == ([2], [256])
    assert compile_source(kernel.source, [launch.function], (7, 5))[0]


def test_the_kernel_is_right(examples, gpu):
    x, registry = np.linspace(-1, 1, 300, dtype=np.float32), registry_with(examples / "relu_kernel.py")
    with trtx.compile(graph_of("relu", 1, x.shape), kernels="always", registry=registry) as model:
        np.testing.assert_array_equal(model.run({"t0": x})["t1"], np.maximum(x, 0))


def test_the_rewrite_saves_layers_and_keeps_the_result(examples):
    graph, registry = graph_of("abs", 3, (3,)), registry_with(examples / "abs_rewrite.py")
    (plain,), (rewritten,) = (plan(graph, Settings.of(graph), one).engines for one in (installed(), registry))
    assert len(rewritten.layers) < len(plain.layers)
    with trtx.compile(graph, device="simulator", registry=registry) as model:
        assert model.run({"t0": np.float32([-1, 0, 2])})["t3"].tolist() == [1, 0, 2]


def test_the_op_with_a_region_becomes_a_loop(examples):
    registry = registry_with(examples / "repeat_op.py")
    body = trtx.Region.of(["now"], [Op("scale", {"X": "now"}, {"Out": "next"}, {"scale": 2.0})], ["next"])
    op = Op("repeat", {"X": "x", "Count": "count"}, {"Out": "y"}, {}, {"body": body})
    graph = Graph({"x": TensorType("float32", [1]), "count": TensorType("int64", [1])}, [op], ["y"])
    with trtx.compile(graph, device="simulator", registry=registry, fallback="error") as model:
        for count in (0, 3):
            inputs = {"x": np.float32([5]), "count": np.int64([count])}
            assert model.run(inputs)["y"] == trtx.reference(graph, inputs, registry=registry)["y"] == 5 * 2**count


def test_the_case_with_a_region_passes(tmp_path):
    (tmp_path / "case.toml").write_text(re.findall(r"^```toml\n(.*?)^```", FLOW_PAGE, re.MULTILINE | re.DOTALL)[0])
    trial, _ = trials_of(read_cases(tmp_path / "case.toml"))
    assert run_trial(trial, device="simulator").status == "passed"


def test_the_command_runs(examples):
    (entry_points,) = re.findall(r"^```toml\n(.*?)^```", HOOKS_PAGE, re.MULTILINE | re.DOTALL)
    lines = [
        f"{name} = {module}" for name, module in tomli.loads(entry_points)["project"]["entry-points"]["trtx"].items()
    ]
    metadata = examples / "mine-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("\n".join(["[trtx]", *lines]))
    command = [sys.executable, "-m", "trtx", "owner", "relu"]
    done = subprocess.run(command, cwd=examples, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "trtx-activations\n", "")
