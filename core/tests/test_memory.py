"""Weights are held once, and a lack of memory is named."""

import tracemalloc

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx._cli.main import main
from trtx._store.key import cache_key
from trtx.ext import Registry, Settings

pytestmark = pytest.mark.usefixtures("simulated")
WIDTH = 2560
SIZE = 4 * WIDTH**2
X = np.ones((1, WIDTH), np.float32)


def product(weight, **attrs):
    ops = [Op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, attrs)]
    return Graph({"x": TensorType("float32", [1, len(weight)])}, ops, ["y"], {"w": weight})


def peak_of(function):
    """In units of the weights' size. It counts what Python and NumPy allocate."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / SIZE
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def weight():
    return np.random.default_rng(0).integers(-1, 2, (WIDTH, WIDTH)).astype(np.float32)  # exact in any precision


@pytest.fixture(scope="module")
def saved(weight, tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "m.trtx"
    trtx.compile(product(weight), device="simulator", cache=False).save(path)
    return path


def test_loading_holds_the_weights_once_and_no_plan(saved):
    assert peak_of(lambda: trtx.load(saved)) < 1.2


def test_opening_for_a_gpu_holds_the_weights_and_the_plan_once(saved, recorder):
    assert peak_of(lambda: trtx.open(saved, **recorder.options)) < 2.2
    assert len(recorder.programs[0].engines[0].plan) > SIZE


@pytest.mark.parametrize("layout", [np.asarray, np.transpose, lambda weight: weight.astype(">f4")])
def test_the_cache_key_copies_no_weights_and_goes_by_their_values(weight, layout):
    def key(graph):
        return cache_key(graph, Settings.of(graph), {})

    graph = product(layout(weight))
    assert peak_of(lambda: key(graph)) < 0.6
    assert key(graph) == key(product(np.array(graph.weights["w"], "float32", order="C")))


def test_saving_copies_nothing(weight, tmp_path):
    model = trtx.compile(product(weight), cache=False)
    assert peak_of(lambda: model.save(tmp_path / "m.trtx")) < 0.1


@pytest.mark.parametrize(("precision", "transposed"), [("fp16", False), ("fp16", True), ("fp32", True)])
def test_the_simulator_copies_a_large_matrix_only_in_parts(weight, precision, transposed):
    model = trtx.compile(product(weight, trans_y=transposed), precision=precision, cache=False)
    assert peak_of(lambda: model.run({"x": X})) < 0.9
    assert np.array_equal(model.run({"x": X})["y"], X @ (weight.T if transposed else weight))


def test_a_model_that_the_simulator_opened_is_saved_with_its_plans(scaled, recorder, tmp_path):
    trtx.compile(scaled(2)).save(tmp_path / "first.trtx")
    trtx.open(tmp_path / "first.trtx").save(tmp_path / "second.trtx")
    trtx.open(tmp_path / "second.trtx", **recorder.options)
    assert recorder.programs[0].engines[0].plan


@pytest.mark.parametrize("call", ["trtx.load(path)", "trtx.open(path)", "main(['inspect', path])"])
def test_a_file_that_does_not_fit_is_named_with_its_size(saved, python, call):
    script = f"""
        from trtx._cli.main import main
        path, sys.stderr = sys.argv[1], sys.stdout
        from trtx.ext import open_device
        open_device()  # imports the plugins and TensorRT
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + {SIZE // 2},) * 2)
        try:
            {call}
        except trtx.TrtxError as error:
            print(error)
    """
    said = python(script, saved).communicate()[0]
    assert f"The host ran out of memory while reading the {saved.stat().st_size / 1e6:.1f} MB of {saved}." in said


def exhausting(*_):
    return np.empty(1 << 60, np.uint8)


def test_a_lack_of_memory_in_a_converter_is_no_reason_to_fall_back(plugin, weight):
    toy = trtx.converter("toy", reference=lambda x: x)(lambda net, x: exhausting())
    registry = Registry({"mine": plugin(converters=[toy])})
    graph = Graph({}, [Op("toy", {"X": "w"}, {"Out": "y"})], ["y"], {"w": weight})
    with pytest.raises(TrtxError, match=r"memory while compiling a model with 26.2 MB of weights.*toy.*1.00 EiB"):
        trtx.compile(graph, registry=registry)


@pytest.mark.parametrize(
    "logged",
    [
        "Unexpected exception std::bad_alloc",
        "[virtual void* nvinfer1::rt::MyelinHostBuffer::allocate(...)::206] Error Code 2: OutOfMemory (Requested ...)",
    ],
)
def test_tensorrts_words_for_a_lack_of_memory_are_understood(scaled, monkeypatch, logged):
    def build(*_):
        trtx.ext.logger().log(trtx.trt.ILogger.Severity.ERROR, logged)

    monkeypatch.setattr(trtx.trt.Builder, "build_serialized_network", build)
    with pytest.raises(TrtxError, match="The host ran out of memory while compiling a model"):
        trtx.compile(scaled(2))


def test_running_saving_and_commands_name_a_lack_of_memory(scaled, monkeypatch, tmp_path, capsys):
    model = trtx.compile(scaled(2))
    monkeypatch.setattr(model.executable, "run", lambda *_, **__: exhausting())
    with pytest.raises(TrtxError, match=r"out of memory while running a model.*1.00 EiB"):
        model.run({"x": np.ones(3)})
    with pytest.raises(TrtxError, match="out of memory while converting the input 'x'"):
        model.run({"x": np.broadcast_to(1.0, [1 << 58])})
    monkeypatch.setattr("trtx._store.built.write_container", exhausting)
    with pytest.raises(TrtxError, match="out of memory while saving a model"):
        model.save(tmp_path / "m.trtx")
    monkeypatch.setattr("trtx._store.cache.Cache.entries", exhausting)
    with pytest.raises(SystemExit, match="2"):
        main(["cache"])
    assert capsys.readouterr().err.startswith("error: The host ran out of memory while running the command.")
