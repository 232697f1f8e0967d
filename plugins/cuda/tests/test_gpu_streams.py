"""A model beside PyTorch and CuPy on a GPU: their streams, their memory and their threads."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, Region, TensorType

pytestmark = pytest.mark.usefixtures("gpu")
SIZE, TRIES = 1 << 16, 12
SLOW = 30_000_000  # cycles


@pytest.fixture(scope="module")
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def model():
    graph = Graph({"x": TensorType("float32", [SIZE])}, [Op("relu", {"X": "x"}, {"Out": "y"})], ["y"])
    with trtx.compile(graph) as compiled:
        yield compiled


@pytest.mark.parametrize("export", ["stream=", "a handle", "DLPack", "the interface"])
def test_a_dropped_result_is_not_overwritten_before_its_reader_has_run(torch, model, export):
    ones, twos, seen = (torch.full((SIZE,), value, device="cuda") for value in (1.0, 2.0, 0.0))
    a, b = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    values = []
    for _ in range(TRIES):
        result = model.run({"x": ones}, stream={"stream=": a, "a handle": a.cuda_stream}.get(export))["y"]
        with torch.cuda.stream(a):
            tensor = torch.as_tensor(result, device="cuda") if export == "the interface" else torch.from_dlpack(result)
            torch.cuda._sleep(SLOW)
            seen.copy_(tensor)
        del result, tensor
        later = [model.run({"x": twos}, stream=b)["y"] for _ in range(6)]
        for _ in range(8):  # and so many more are dropped that the memory has to be used again
            torch.as_tensor(model.run({"x": twos}, stream=b)["y"], device="cuda")
        a.synchronize()
        values.append((seen.max().item(), later[-1].numpy().min()))
        del later
    assert values == [(1, 2)] * TRIES


def test_a_result_outlasts_its_model_until_its_reader_has_run(torch, model):
    ones, seen, stream = torch.ones(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    result = model.run({"x": ones}, stream=stream)["y"]
    model.close()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10 * SLOW)
        seen.copy_(torch.from_dlpack(result))
    del result
    assert stream.query()  # freeing has waited
    assert seen.min().item() == 1


def test_an_input_that_is_dropped_is_not_reused_before_the_call_has_run(torch, model):
    stream, values = torch.cuda.Stream(), []
    for _ in range(TRIES):
        x = torch.ones(SIZE, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW)
        result = model.run({"x": x}, stream=stream)["y"]
        del x
        others = [torch.full((SIZE,), 2.0, device="cuda") for _ in range(4)]  # these take PyTorch's free blocks
        values.append(result.numpy().max())
        del others
    assert values == [1] * TRIES


def test_a_result_keeps_its_stream_alive(model):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    result, alive = model.run({"x": cupy.asarray(np.ones(SIZE, "f"))}, stream=stream)["y"], weakref.ref(stream)
    del stream
    model.close()
    gc.collect()
    assert alive() is not None
    assert cupy.asarray(result).get().min() == 1


def test_another_threads_calls_never_fail_while_new_shapes_are_captured(torch):
    cupy = pytest.importorskip("cupy")
    weights = {name: np.random.default_rng(0).normal(0, 0.2, (4, 4, 3, 3)).astype("float32") for name in "vw"}
    ops = [
        Op("split", {"X": "x"}, {"Out": ["a", "b"]}, {"axis": 1, "num": 2}),
        Op("conv2d", {"Input": "a", "Filter": "v"}, {"Output": "c"}),
        Op("conv2d", {"Input": "b", "Filter": "w"}, {"Output": "d"}),
        Op("elementwise_mul", {"X": "c", "Y": "d"}, {"Out": "y"}),
    ]
    graph = Graph({"x": TensorType("float32", [1, 8, 8, -1])}, ops, ["y"], weights)
    model = trtx.compile(graph, shapes={"x": [(1, 8, 8, width) for width in (8, 32, 64)]}, kernels="always")
    tensor, errors, rounds, done = torch.zeros(1, device="cuda"), [], [], threading.Event()

    def neighbour():
        while not done.is_set():
            try:
                torch.cuda.synchronize()
                cupy.cuda.runtime.free(cupy.cuda.runtime.malloc(1 << 20))
                rounds.append(tensor.add_(1).item())
            except RuntimeError as error:
                errors.append(str(error))

    thread = threading.Thread(target=neighbour)
    thread.start()
    try:
        for width in [*range(8, 40)] * 2:
            x = np.random.default_rng(width).normal(size=(1, 8, 8, width)).astype("float32")
            np.testing.assert_allclose(model.run({"x": x})["y"], trtx.reference(graph, {"x": x})["y"], atol=1e-4)
    finally:
        done.set()
        thread.join()
    assert rounds
    assert errors == []
    stages = model.executable._lanes.first.stages._stages.values()
    assert all(placement._graph for _, placements in stages for placement in placements.values())


@pytest.mark.parametrize("at_load", [[], ["neighbour"]])
def test_a_loop_is_replayed_in_whichever_context_it_was_captured(others, at_load):
    turn = [
        Op("matmul_v2", {"X": "state", "Y": "w"}, {"Out": "product"}),
        Op("tanh", {"X": "product"}, {"Out": "next"}),
        Op("scale", {"X": "count"}, {"Out": "left"}, {"bias": -1.0}),
        Op("greater_than", {"X": "left", "Y": "zero"}, {"Out": "again"}),
    ]
    body = Region.of(["state", "count"], turn, ["again", "next", "left"])
    loop = Op("while", {"Condition": "always", "X": ["x", "turns"]}, {"Out": ["y", "none"]}, {}, {"body": body})
    rng = np.random.default_rng(0)
    weights = {"w": np.float32(rng.normal(0, 0.3, (16, 16))), "zero": np.float32([0]), "always": np.array([True])}
    inputs = {"x": TensorType("float32", [-1, 16]), "turns": TensorType("float32", [1])}
    graph, others[:] = Graph(inputs, [loop], ["y"], weights), at_load
    with trtx.compile(graph, shapes={"x": [(rows, 16) for rows in (2, 3, 8)]}) as model:
        for rows, others[:] in ((3, []), (8, ["neighbour"]), (3, ["neighbour"]), (8, [])):
            feed = {"x": np.float32(rng.normal(size=(rows, 16))), "turns": np.float32([rows])}
            np.testing.assert_allclose(model.run(feed)["y"], trtx.reference(graph, feed)["y"], atol=1e-4)
        stages = model.executable._lanes.first.stages._stages.values()
        loops = [one for stage, placements in stages if stage.controls for one in placements.values()]
        assert len(loops) >= 2
        assert all(one._graph and one.stage.engines for one in loops)


def test_another_threads_capture_is_not_spoilt(torch, model):
    x, stream, graph = torch.ones(SIZE, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def calls():
        with torch.cuda.stream(stream):
            for _ in range(10):
                torch.as_tensor(model.run({"x": x}, stream=stream)["y"], device="cuda")

    calls()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"), ThreadPoolExecutor(1) as pool:
        y = x + 1
        pool.submit(calls).result()
    graph.replay()
    assert y.min().item() == 2


def test_dlpack_gives_the_cpu_a_copy_and_carries_bfloat16(torch):
    graph = Graph({"x": TensorType("bfloat16", [3])}, [Op("relu", {"X": "x"}, {"Out": "y"})], ["y"])
    model = trtx.compile(graph)
    assert model.run({"x": np.float32([-1, 2, 3])})["y"].tolist() == [0, 2, 3]
    result = model.run({"x": torch.tensor([-1, 2, 3], dtype=torch.bfloat16, device="cuda")})["y"]
    on_gpu, on_cpu = torch.from_dlpack(result), torch.from_dlpack(result.__dlpack__(dl_device=(1, 0)))
    assert (on_gpu.is_cuda, on_cpu.is_cuda, on_gpu.dtype, on_cpu.dtype) == (True, False, *[torch.bfloat16] * 2)
    assert on_gpu.tolist() == on_cpu.tolist() == [0, 2, 3]
