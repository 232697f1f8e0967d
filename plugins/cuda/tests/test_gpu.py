import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import is_rtx

pytestmark = pytest.mark.usefixtures("gpu")
RANGE = ((1, 3, 4, 4), (2, 3, 16, 16), (4, 3, 64, 64))
OPS = [
    Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, {"paddings": [1, 1]}),
    Op("split", {"X": "c"}, {"Out": ["a", "b"]}, {"axis": 1, "num": 2}),
    Op("tanh", {"X": "a"}, {"Out": "t"}),
    Op("sum", {"X": ["t", "b"]}, {"Out": "y"}),
]
WEIGHTS = {"w": np.random.default_rng(0).normal(0, 0.2, (4, 3, 3, 3)).astype("float32")}
GRAPH = Graph({"x": TensorType("float32", [-1, 3, -1, -1])}, OPS, ["y"], WEIGHTS)


def image(seed, shape=RANGE[1]):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def check(got, x):
    np.testing.assert_allclose(got, trtx.reference(GRAPH, {"x": x})["y"], atol=2e-5)


@pytest.fixture(scope="module", params=["static", "dynamic", "host"])
def model(request, gpu):
    """Engine, kernel, engine; and with "host" a fallback between them too."""
    options = {"shapes": {"x": RANGE[1] if request.param == "static" else RANGE}, "kernels": "always", "cache": False}
    with trtx.compile(GRAPH, disable_ops=["tanh"] * (request.param == "host"), **options) as compiled:
        yield compiled


def test_results_are_never_overwritten(model):
    results = [model.run({"x": image(seed)})["y"] for seed in range(40)]
    for seed, result in enumerate(results):
        check(result, image(seed))


def test_threads_get_their_own_results(model):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda seed: model.run({"x": image(seed)})["y"], range(64)))
    for seed, result in enumerate(results):
        check(result, image(seed))


def test_models_on_several_threads_capture_and_run_at_once():
    def work(thread):
        with trtx.compile(GRAPH, shapes={"x": RANGE}, kernels="always") as own:
            for seed, width in enumerate([8, 9, 10, 11] * 10):
                x = image(100 * thread + seed, (1, 3, 8, width))
                check(own.run({"x": x})["y"], x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_shapes_and_profiles_may_alternate():
    small = ((1, 3, 2, 2), (1, 3, 3, 3), (1, 3, 3, 3))
    model = trtx.compile(GRAPH, shapes={"x": [small, RANGE]}, kernels="always")
    shapes = [RANGE[1], RANGE[1], RANGE[1], small[0], RANGE[1], RANGE[2], RANGE[2], small[0], small[0], RANGE[2]]
    for seed, shape in enumerate(shapes * 2):
        check(model.run({"x": image(seed, shape)})["y"], image(seed, shape))


def test_a_repeated_call_survives_a_failed_one_that_moved_its_memory(monkeypatch):
    monkeypatch.setattr("trtx_cuda.stages._UNMOVED_BYTES", 0)
    model = trtx.compile(GRAPH, shapes={"x": RANGE})
    for seed in range(2):
        check(model.run({"x": image(seed)})["y"], image(seed))
    with pytest.raises(trtx.TrtxError, match="out="):
        model.run({"x": image(2, RANGE[2])}, out={"y": np.empty(1, "float32")})
    for seed in range(3, 6):
        check(model.run({"x": image(seed)})["y"], image(seed))


@pytest.mark.parametrize("cache", [True, False])
def test_shapes_that_were_forgotten_to_free_memory_run_again(monkeypatch, cache):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "0")
    small = ((1, 3, 2, 2), (1, 3, 3, 3), (1, 3, 3, 3))
    model = trtx.compile(GRAPH, shapes={"x": [small, RANGE]}, kernels="always", cache=cache)
    engine = model.executable._loaded.engines[0]
    first = engine.kernels
    shapes = [RANGE[1], RANGE[1], small[0], *((1, 3, 8, width) for width in range(4, 24))]
    for seed, shape in enumerate(shapes * 2):
        check(model.run({"x": image(seed, shape)})["y"], image(seed, shape))
    assert engine.kernels is not first or not is_rtx()


@pytest.mark.parametrize("shapes", [RANGE[1], RANGE])
def test_a_model_that_is_opened_again_takes_the_kernels_that_it_left(tmp_path, shapes):
    if not is_rtx():
        pytest.skip("only TensorRT-RTX compiles kernels at run time")
    with trtx.compile(GRAPH, shapes={"x": shapes}) as compiled:
        compiled.save(tmp_path / "model.trtx")
    used = []
    for seed in range(3):
        with trtx.open(tmp_path / "model.trtx") as opened:
            check(opened.run({"x": image(seed)})["y"], image(seed))
            used.append(opened.executable._loaded.engines[0].kernels)
    assert used[0] is used[1] is used[2]


def test_a_shape_out_of_range_leaves_the_model_usable(model):
    with pytest.raises(trtx.TrtxError, match="outside the range"):
        model.run({"x": image(0, (9, 3, 16, 16))})
    check(model.run({"x": image(1)})["y"], image(1))


def test_a_failed_requirement_leaves_the_model_usable():
    graph = Graph({"x": TensorType("float32", [-1])}, [Op("split", {"X": "x"}, {"Out": ["a", "b"]}, {"num": 2})], ["b"])
    model = trtx.compile(graph, shapes={"x": ([2], [4], [8])})
    for _ in range(3):
        assert model.run({"x": np.arange(4.0)})["b"].tolist() == [2, 3]
        with pytest.raises(trtx.TrtxError, match="split"):
            model.run({"x": np.arange(5.0)})


def test_torch_tensors_go_in_and_out(model):
    torch = pytest.importorskip("torch")
    tensors = [torch.from_numpy(image(seed)).cuda() for seed in range(3)]
    for index in [0, 1, 2] * 4:
        result = model.run({"x": tensors[index]})["y"]
        assert torch.from_dlpack(result).data_ptr() == result.__cuda_array_interface__["data"][0]
        check(torch.from_dlpack(result).cpu().numpy(), image(index))
    out, stream = torch.empty(2, 2, 16, 16, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert model.run({"x": tensors[1] * 2}, stream=stream, out={"y": out})["y"] is out
        check(out.cpu().numpy(), image(1) * 2)
    with pytest.raises(trtx.TrtxError, match="contiguous"):
        model.run({"x": tensors[0].transpose(2, 3)})


def test_cupy_arrays_go_in_and_out_even_if_misaligned(model):
    cupy = pytest.importorskip("cupy")
    x = image(5)
    shifted = cupy.asarray(np.concatenate([np.zeros(1, "float32"), x.ravel()]))[1:].reshape(x.shape)
    interface_only = type("Foreign", (), {"__cuda_array_interface__": shifted.__cuda_array_interface__})()
    for given in (cupy.asarray(x), shifted, interface_only):
        check(cupy.asarray(model.run({"x": given})["y"]).get(), x)


def test_out_takes_numpy_arrays(model):
    out = np.empty((2, 2, 16, 16), "float32")
    assert model.run({"x": image(0)}, out={"y": out})["y"] is out
    check(out, image(0))
    with pytest.raises(trtx.TrtxError, match="out="):
        model.run({"x": image(0)}, out={"y": out[:1]})


def test_running_out_of_memory_leaves_the_model_usable():
    op = Op("tile", {"X": "x"}, {"Out": "y"}, {"repeat_times": [1 << 10]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTX_MAX_TENSOR_BYTES", str(1 << 40))
        graph = Graph({"x": TensorType("float32", [-1])}, [op], ["y"])
        model = trtx.compile(graph, shapes={"x": ([1], [1], [1 << 18])})
    import pycuda.driver as cuda

    with model.device.activate():
        hog = cuda.mem_alloc(cuda.mem_get_info()[0] - (600 << 20))
        try:
            with pytest.raises(trtx.TrtxError, match="out of memory"):
                model.run({"x": np.ones(1 << 18, "float32")})
        finally:
            hog.free()
    assert model.run({"x": np.ones(2, "float32")})["y"].sum() == 1 << 11


def test_time_is_attributed_to_the_ops(model):
    model.run({"x": image(0)})
    assert min(model.executable.device_seconds(3)) > 0
    named = {op for _, ops, _ in model.executable.attribute(2) for op in ops}
    assert named >= {"conv2d (c)", "split (a)", "tanh (t)"}
    check(model.run({"x": image(1)})["y"], image(1))


PROGRAM = """
import numpy as np
{before}
import trtx
from trtx import Graph, Op, TensorType
rng = np.random.default_rng(0)
w, x = rng.normal(size=(64, 64, 3, 3)).astype("f"), rng.normal(size=(2, 64, 32, 32)).astype("f")
op = Op("conv2d", dict(Input="x", Filter="w"), dict(Output="y"))
graph = Graph(dict(x=TensorType("f", x.shape)), [op], ["y"], dict(w=w))
model = trtx.compile(graph)
y, right = model.run(dict(x=x))["y"], trtx.reference(graph, dict(x=x))["y"]
print("true fp32" if np.linalg.norm(y - right) / np.linalg.norm(right) < 1e-5 else "TF32")
{after}
"""
TORCH = "import torch; torch.nn.Conv2d(64, 64, 3).cuda()(torch.ones(2, 64, 32, 32).cuda()).sum().item()"


def run_program(before="", after=""):
    code = textwrap.dedent(PROGRAM.format(before=before, after=after))
    launch = f"import os; os.environ.pop('NVIDIA_TF32_OVERRIDE', None); exec({code!r})"
    return subprocess.run([sys.executable, "-c", launch], capture_output=True, text=True, timeout=120, check=False)


TORCH_IN_TF32 = """
import subprocess, torch
torch.backends.cuda.matmul.allow_tf32 = True
ones = torch.ones(512, 512).cuda()
assert ((ones + 2**-13) @ ones == 512).all()
assert subprocess.run(["printenv", "NVIDIA_TF32_OVERRIDE"]).returncode
"""
EARLIER = """
import trtx
op = trtx.Op("relu", dict(X="x"), dict(Out="y"))
trtx.compile(trtx.Graph(dict(x=trtx.TensorType("f", (8, 8))), [op], ["y"]), cache=False, {})
"""
FOREIGN_TENSORRT = """
from trtx import trt
from trtx.ext import logger, open_device
with open_device("cuda").activate():
    builder = trt.Builder(logger())
    network, config = builder.create_network(0), builder.create_builder_config()
    a, plain = network.add_input("a", trt.float32, [64, 64]), trt.MatrixOperation.NONE
    network.mark_output(network.add_matrix_multiply(a, plain, a, plain).get_output(0))
    runtime = trt.Runtime(logger())
    runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config)).create_execution_context()
"""


def test_torch_and_child_processes_keep_tf32():
    pytest.importorskip("torch")
    done = run_program(after=TORCH_IN_TF32)
    assert (done.returncode, done.stdout.strip()) == (0, "true fp32"), done.stderr


@pytest.mark.parametrize("options", ["precision='fp16'", "device='simulator'"])
def test_fp32_stays_true_after_another_model(options):
    done = run_program(before=EARLIER.format(options))
    assert (done.returncode, done.stdout.strip()) == (0, "true fp32"), done.stderr


@pytest.mark.skipif(not is_rtx(), reason="only TensorRT-RTX settles on TF32")
def test_fp32_is_refused_once_other_code_has_settled_tensorrt_on_tf32():
    done = run_program(before=FOREIGN_TENSORRT)
    assert "fp32 would run in TF32" in done.stderr, done.stdout


@pytest.mark.parametrize("order", ["before", "after"])
def test_fp32_stays_true_beside_torch(order):
    pytest.importorskip("torch")
    done = run_program(**{order: TORCH})
    assert (done.returncode, done.stdout.strip()) == (0, "true fp32"), done.stderr


CAPTURES = """
import os, psutil, threading
os.environ["TRTX_SHAPE_MEMORY"] = "32MiB"
if {has_neighbour}:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
ops = [trtx.Op("conv2d", dict(Input=f"t{{n}}", Filter="w"), dict(Output=f"t{{n + 1}}")) for n in range(6)]
weights = dict(w=np.full((16, 16, 2, 2), 1 / 64, "f"))
graph = trtx.Graph(dict(t0=trtx.TensorType("f", (1, 16, -1, 32))), ops, ["t6"], weights)
shapes = dict(t0=[(1, 16, height, 32) for height in (16, 32, 64)])
model = trtx.compile(graph, precision="fp16", shapes=shapes, kernels="never")
held, graphs = [], 0
for _ in range(400):
    for value in (1, 2):
        np.testing.assert_allclose(model.run(dict(t0=np.full((1, 16, 32, 32), value, "f")))["t6"], value, rtol=1e-3)
    ((_, placements),) = model.executable._lanes.first.stages._stages.values()
    for placement in placements.values():
        graphs += bool(placement._graph)
        placement.renew()
    held.append(psutil.Process().memory_info().rss >> 20)
print(graphs, held[-1] - held[200])
"""


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_capturing_convolutions_again_and_again_does_not_go_on_losing_memory(has_neighbour):
    done = run_program(after=CAPTURES.format(has_neighbour=has_neighbour))
    assert done.returncode == 0, done.stderr
    graphs, grown_mib = map(int, done.stdout.split()[-2:])
    assert graphs > 0 if has_neighbour else graphs == 400
    assert grown_mib < 20


@pytest.mark.parametrize(("error", "status"), [("ValueError", 1), ("KeyboardInterrupt", -2)])
def test_the_process_exits_cleanly(error, status):
    transfers = "model.executable._lanes.first.transfers"
    done = run_program(after=f"{transfers}.download = lambda *_: exec('raise {error}'); model.run(dict(x=x))")
    assert done.returncode == status
    assert done.stderr.strip().endswith(error)


FORK = """
import os, sys
y_before, (reading, writing) = y.copy(), os.pipe()
if not (child := os.fork()):
    for use in (lambda: model.run(dict(x=x)), lambda: trtx.compile(graph)):
        try:
            use()
        except trtx.TrtxError as error:
            print("forked" in str(error))
    os.read(reading, 1)
    print(np.array_equal(y, y_before))
    sys.exit()
del y
model.run(dict(x=-x))
os.write(writing, b"!")
print(os.waitpid(child, 0)[1], np.array_equal(model.run(dict(x=x))["y"], y_before))
"""


def test_a_forked_child_is_refused_and_its_exit_leaves_the_parent_working():
    done = run_program(before="import sys; sys.stdout.reconfigure(line_buffering=True)", after=FORK)
    assert (done.returncode, done.stdout.split()[2:]) == (0, ["True", "True", "True", "0", "True"]), done.stderr
    assert "CUDA" not in done.stderr


def test_graphs_are_replayed(model, monkeypatch):
    for seed in range(3):
        model.run({"x": image(seed)})
    from trtx_cuda.placement import Placement

    monkeypatch.setattr("trtx_cuda.placement.time", SimpleNamespace(monotonic=lambda: -1))  # no graph is refreshed
    monkeypatch.setattr(Placement, "enqueue", None)
    check(model.run({"x": image(3)})["y"], image(3))
