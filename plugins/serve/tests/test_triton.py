"""Repositories of `trtx triton` in the real server that nvidia-pytriton holds, over HTTP and gRPC."""

import importlib
import os
import re
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, TensorType
from trtx_serve import commands

pytestmark = pytest.mark.slow
ODD = "ocr_v2.0_odd-1"


@pytest.fixture(scope="module")
def server(new_server, files, shared):
    server = new_server()
    repository, backends = server.folder / "repository", server.folder / "backends"
    kinds = {name: TensorType(name, [-1, 2]) for name in ("bool", "uint8", "int64", "float16")}
    shapes = dict.fromkeys(kinds, ((1, 2), (1, 2), (4, 2)))
    trtx.compile(Graph(kinds, [], list(kinds)), shapes=shapes, device="simulator", cache=False).save(
        echo := server.folder / "echo.trtx"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTX_CACHE_DIR", server.environment["TRTX_CACHE_DIR"])
        for model in (files["rows"], files["columns"], files["words"], echo, shared / "models" / "crnn_en"):
            commands.triton(model, repository)
        commands.triton(list(files.values())[-1], repository, name=ODD, device="simulator")

    package = Path(find_spec("pytriton").origin).parent
    home = package / "tritonserver"
    shutil.copytree(home / "backends", backends)
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    shutil.copy(stub, backends / "python")
    libraries = [package.with_name("nvidia_pytriton.libs"), sysconfig.get_config_var("LIBDIR")]
    server.grpc, server.metrics = server.free_port(), server.free_port()
    ports = {"http": server.port, "grpc": server.grpc, "metrics": server.metrics}
    return server.start(
        home / "bin" / "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backends}",
        *(flag for kind, port in ports.items() for flag in (f"--{kind}-address=127.0.0.1", f"--{kind}-port={port}")),
        LD_LIBRARY_PATH=os.pathsep.join(map(str, libraries)),
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    ).ready()


@pytest.fixture(params=["http", "grpc"])
def infer(request, server):
    """The outputs by name, or the error's message."""
    triton = importlib.import_module(f"tritonclient.{request.param}")
    port = server.port if request.param == "http" else server.grpc

    def infer(model, arrays, *outputs):
        inputs = [triton.InferInput(name, x.shape, triton.np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
        for one, array in zip(inputs, arrays.values(), strict=True):
            one.set_data_from_numpy(array)
        with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
            try:
                result = client.infer(model, inputs, outputs=list(map(triton.InferRequestedOutput, outputs)))
            except triton.InferenceServerException as error:
                return f"{error.status()}: {error.message()}"
        return {name: result.as_numpy(name) for name in outputs}

    return infer


def count(server, name, model):
    page = server.ask("/metrics", port=server.metrics)[1].decode()
    return float(re.search(rf'^nv_inference_{name}{{model="{model}".*}} (\S+)$', page, re.MULTILINE)[1])


def test_a_real_model_gives_paddles_result(infer, shared):
    folder = shared / "models" / "crnn_en"
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        for name, array in infer("crnn_en", dict(inputs), *expected).items():
            np.testing.assert_allclose(array, expected[name], atol=1e-4)


@pytest.mark.parametrize("model", ["rows", "columns"])
def test_each_request_gets_the_answer_that_it_would_get_alone(infer, files, model):
    random, graph = np.random.default_rng(0), trtx.load(files[model])
    requests = [{"x": random.normal(size=(1 + at % 2, 3 + at % 3)).astype(np.float32)} for at in range(48)]
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda one: infer(model, one, *graph.outputs), requests))
    for request, answer in zip(requests, answers, strict=True):
        for name, right in trtx.reference(graph, request).items():  # Triton gives an axis to what has only the batch
            np.testing.assert_allclose(answer[name], right.reshape(len(right), -1), atol=1e-6)


def test_requests_are_joined_and_a_bad_one_spoils_no_other(infer, server):
    def some_are_joined():
        before = [count(server, name, "words") for name in ("request_success", "exec_count")]
        with ThreadPoolExecutor(12) as pool:
            answers = list(
                pool.map(lambda one: infer("words", {"ids": np.array([[one]])}, "y"), numbers := list(range(11)) * 4)
            )
        for number, answer in zip(numbers, answers, strict=True):
            if number < 10:
                assert answer["y"].tolist() == [[[2 * number, 2 * number + 1]]]
            else:
                assert re.match("(400|StatusCode.INVALID_ARGUMENT): .*out of range", answer)
        return count(server, "request_success", "words") - before[0] > count(server, "exec_count", "words") - before[1]

    server.until(some_are_joined, 60)
    assert "outside the range" in infer("words", {"ids": np.zeros((1, 9), np.int64)}, "y")


def test_types_scalars_and_odd_names_pass(infer, files):
    arrays = {name: np.array([[0, 1], [1, 1]], name) for name in ("bool", "uint8", "int64", "float16")}
    for name, array in infer("echo", arrays, *arrays).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
    name = list(files)[-1]
    assert infer(ODD, {name: np.array([2], np.float32)}, f"{name}'\n") == {f"{name}'\n": [4]}
