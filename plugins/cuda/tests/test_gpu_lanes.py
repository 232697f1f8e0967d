"""Calls that overlap on a GPU, where the contexts of one engine share its weights and its compiled kernels."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")]
THREADS = 4
OPS = [
    Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, {"paddings": [1, 1]}),
    Op("pool2d", {"X": "c"}, {"Out": "p"}, {"pooling_type": "avg", "ksize": [1, 1], "global_pooling": True}),
    Op("elementwise_add", {"X": "c", "Y": "p"}, {"Out": "s"}),
    Op("tanh", {"X": "s"}, {"Out": "t"}),
    Op("conv2d", {"Input": "t", "Filter": "w"}, {"Output": "y"}, {"paddings": [1, 1]}),
]
WEIGHTS = {"w": np.random.default_rng(0).normal(0, 0.1, (16, 16, 3, 3)).astype("float32")}
GRAPH = Graph({"x": TensorType("float32", [-1, 16, -1, -1])}, OPS, ["y"], WEIGHTS)
USUAL = (2, 16, 32, 32)
SIZES, BATCHES = [(2, 16, 8, 8), USUAL, (2, 16, 40, 48)], [(1, 16, 32, 32), USUAL, (5, 16, 32, 32)]
BUILDS = {
    "static": ([USUAL] * 3, {}),
    "sizes": (SIZES, {}),
    "batches": (BATCHES, {}),
    "host": (SIZES, {"disable_ops": ["tanh"]}),
    "fused": (SIZES, {"precision": "fp16", "kernels": "always"}),
}


def image(seed, shape=USUAL):
    return np.random.default_rng(seed).normal(seed % 3, size=shape).astype("float32")


def crowd(model, work):
    """Run `work(thread)` on all threads, until each has had a lane, and then as often again."""
    start = threading.Barrier(THREADS)

    def repeat(thread):
        start.wait()
        for _ in range(5000):
            if len(model.executable._lanes.all) == THREADS:
                break
            work(thread)
        for _ in range(100):
            work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(repeat, range(THREADS)))
    assert len(model.executable._lanes.all) == THREADS


@pytest.mark.parametrize("build", BUILDS)
def test_threads_overlap_and_get_their_own_results(build):
    shapes, options = BUILDS[build]
    inputs = [[image(10 * thread + at, shape) for at, shape in enumerate(shapes)] for thread in range(THREADS)]
    expected = [[trtx.reference(GRAPH, {"x": x})["y"] for x in own] for own in inputs]

    def work(thread):
        for x, y in zip(inputs[thread], expected[thread], strict=True):
            assert np.abs(model.run({"x": x})["y"] - y).max() < (2e-2 if build == "fused" else 1e-4)

    with trtx.compile(GRAPH, shapes={"x": tuple(shapes)}, **options) as model:
        assert bool(model.program.fused) == (build == "fused")
        crowd(model, work)


@pytest.mark.parametrize("range_", [SIZES, BATCHES], ids=["sizes", "batches"])
def test_threads_meet_the_same_new_shapes_together(range_):
    shapes = [(2, 16, 8, width) for width in range(8, 20)] if range_ is SIZES else [(n, *USUAL[1:]) for n in (1, 3, 4)]
    inputs = [image(seed, shape) for seed, shape in enumerate(shapes)]
    expected, together = [trtx.reference(GRAPH, {"x": x})["y"] for x in inputs], threading.Barrier(THREADS, timeout=60)

    def work(thread):
        for x, y in zip(inputs, expected, strict=True):
            together.wait()
            assert np.abs(model.run({"x": x})["y"] - y).max() < 1e-4

    with trtx.compile(GRAPH, shapes={"x": tuple(range_)}) as model, ThreadPoolExecutor(THREADS) as pool:
        crowd(model, lambda thread: model.run({"x": image(thread)}))
        list(pool.map(work, range(THREADS)))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 6])
def test_calls_go_on_without_a_pause_while_new_batch_sizes_are_compiled(threads):
    """One thread is padded while another context compiles. Several take turns at compiling."""
    inputs = [image(size, (size, *USUAL[1:])) for size in range(1, 13)]
    expected = [trtx.reference(GRAPH, {"x": x})["y"] for x in inputs]

    def work(thread):
        for x, y in zip(inputs, expected, strict=True):
            for _ in range(4000 // threads):
                assert np.abs(model.run({"x": x})["y"] - y).max() < 1e-4

    shapes = {"x": (inputs[0].shape, USUAL, inputs[-1].shape)}
    with trtx.compile(GRAPH, shapes=shapes) as model, ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))


@pytest.mark.slow
def test_the_lanes_of_two_models_capture_again_and_again(monkeypatch):
    from trtx_cuda.placement import Placement

    monkeypatch.setattr("trtx_cuda.green_loss._LOST_PER_NODE", 0)  # or captures might stop, for later tests too
    launch = Placement.launch

    def launch_without_a_graph(self, stream):
        self._graph = None
        self.renew()
        launch(self, stream)

    monkeypatch.setattr(Placement, "launch", launch_without_a_graph)
    inputs = [image(size, (size, *USUAL[1:])) for size in range(1, 5)]
    expected = [trtx.reference(GRAPH, {"x": x})["y"] for x in inputs]

    def work(model):
        for x, y in [*zip(inputs, expected, strict=True)] * 200:
            assert np.abs(model.run({"x": x})["y"] - y).max() < 1e-4

    shapes = {"x": (inputs[0].shape, inputs[1].shape, inputs[-1].shape)}
    with trtx.compile(GRAPH, shapes=shapes) as first, trtx.compile(GRAPH, shapes=shapes) as second:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [first, second] * 2))
        assert all(len(model.executable._lanes.all) > 1 for model in (first, second))


def test_threads_queue_calls_on_streams_of_their_own():
    torch = pytest.importorskip("torch")
    inputs, streams = [image(thread) for thread in range(THREADS)], [torch.cuda.Stream() for _ in range(THREADS)]
    expected = [trtx.reference(GRAPH, {"x": x})["y"] for x in inputs]
    given, wanted = ([torch.from_numpy(one).cuda() for one in arrays] for arrays in (inputs, expected))
    errors = [torch.zeros((), device="cuda") for _ in range(THREADS)]
    torch.cuda.synchronize()

    def work(thread):
        with torch.cuda.stream(streams[thread]):
            y = torch.from_dlpack(model.run({"x": given[thread].clone()}, stream=streams[thread])["y"])
            errors[thread] = torch.maximum(errors[thread], (y - wanted[thread]).abs().max())

    with trtx.compile(GRAPH, shapes={"x": USUAL}) as model:
        crowd(model, work)
        torch.cuda.synchronize()
    assert all(error.item() < 1e-4 for error in errors)


def test_overlapping_calls_draw_by_their_own_seeds():
    ops = [
        Op("gaussian_random", {}, {"Out": "noise"}, {"shape": [4096]}),
        Op("elementwise_add", {"X": "x", "Y": "noise"}, {"Out": "y"}),
    ]
    inputs = {"x": np.zeros(4096, "float32")}
    with trtx.compile(Graph({"x": TensorType("float32", [4096])}, ops, ["y"])) as model:
        alone = [model.run(inputs, seed=seed)["y"].tobytes() for seed in range(THREADS)]
        assert len(set(alone)) == THREADS

        def work(thread):
            assert model.submit(inputs, seed=thread).result()["y"].tobytes() == alone[thread]
            assert model.run(inputs, seed=thread)["y"].tobytes() == alone[thread]

        crowd(model, work)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_spawned_worker_opens_the_model_on_its_gpu_and_a_forked_one_says_why_it_cannot():
    with trtx.compile(GRAPH, shapes={"x": USUAL}) as model:
        run, expected = methodcaller("run", {"x": image(1)}), model.run({"x": image(1)})["y"]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            np.testing.assert_array_equal(pool.apply_async(run, [model]).get(60)["y"], expected)
        with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(trtx.TrtxError, match="forked"):
            pool.apply_async(run, [model]).get(60)
