"""What a caller can pass to `compile` and `run`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError

pytestmark = pytest.mark.usefixtures("simulated")
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def model(chain):
    shapes = {"x": ((1, 3), (2, 3), (4, 3))}
    return trtx.compile(chain("relu", shape=[-1, 3]), shapes=shapes, device="simulator", cache=False)


@pytest.mark.parametrize(
    "x",
    [X.astype(np.float64), X.astype(np.float16), X.astype(">f4"), np.asfortranarray(X), X.tolist(),
     np.repeat(X, 2, 1)[:, ::2], X[::-1, ::-1], np.broadcast_to(X[1], (4, 3))],
    ids=["float64", "float16", "big-endian", "Fortran", "list", "strided", "reversed", "broadcast"],
)  # fmt: skip
def test_any_layout_reaches_the_device_contiguous_and_in_the_inputs_type(model, x, monkeypatch):
    run = model.executable.run

    def checked(inputs, *args, **options):
        assert (inputs["x"].dtype, inputs["x"].flags.c_contiguous) == (np.float32, True)
        return run(inputs, *args, **options)

    monkeypatch.setattr(model.executable, "run", checked)
    assert model.run({"x": x})["y"].tolist() == np.maximum(x, 0).tolist()


@pytest.mark.parametrize(
    ("inputs", "out", "words"),
    [
        (X, None, "must be a dict of arrays by name, not ndarray"),
        ({"image": X}, None, r"no input 'image'.*x \(float32\[-1, 3\]\)"),
        ({}, None, "Input 'x' is missing"),
        ({"x": X.astype(np.uint8)}, None, "is uint8, but the model takes float32"),
        ({"x": None}, None, "is object, but the model takes float32"),
        ({"x": [[1.0], [1.0, 2.0]]}, None, "cannot be read as an array"),
        ({"x": np.full((1, 3), 1e300)}, None, "values that do not fit"),
        ({"x": X[0]}, None, "has the shape 3, but the model was built for 1x3:2x3:4x3. Give it 2 axes"),
        ({"x": np.ones((5, 3))}, None, "has the shape 5x3.*--shape"),
        ({"x": X}, {"z": X}, "no output 'z'. Its outputs: y"),
        ({"x": X}, X, "out must be a dict"),
        ({"x": np.ma.masked_less(X, 0)}, None, "Input 'x' is a masked array"),
        ({"x": list(np.ma.masked_less(X, 0))}, None, "Input 'x' is a masked array"),
        ({"x": X}, {"y": np.ma.masked_less(X, 0)}, r"out\['y'\] is a masked array"),
        ({"x": X}, {"y": np.broadcast_to(X, X.shape)}, r"out\['y'\] is read-only"),
        ({"x": X}, {"y": X.tolist()}, r"out\['y'\] must be a NumPy array"),
    ],
)
def test_a_wrong_call_is_explained_and_leaves_the_model_usable(model, inputs, out, words):
    with pytest.raises(TrtxError, match=words):
        model.run(inputs, out=out)
    assert model.run({"x": X})["y"].sum() == 3


def test_integers_are_narrowed_only_if_they_fit(chain):
    model = trtx.compile(chain("assign", shape=[1], dtype=np.int32))
    assert model.run({"x": np.array([2**31 - 1])})["y"].tolist() == [2**31 - 1]
    with pytest.raises(TrtxError, match="do not fit"):
        model.run({"x": np.array([2**31])})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shapes": None}, r"no shape range.*--shape x=1x3"),
        ({"shapes": {"z": (1, 3)}}, "no input 'z'"),
        ({"shapes": {"x": (3,)}}, "need 2 sizes"),
        ({"shapes": {"x": ((2, 3), (1, 3), (4, 3))}}, "min <= opt <= max"),
        ({"shapes": {"x": ((1, 3), (4, 3))}}, "a shape or three"),
        ({"shapes": (1, 3)}, "must map input names"),
        ({"precision": "int8"}, "Choose from: fp32, tf32, fp16, bf16"),
        ({"keep_fp32": ["reul"]}, "Did you mean 'relu'"),
        ({"disable_ops": ["gaussian"]}, r"no such op type\.$"),
        ({"disable_ops": ["reul"]}, "Cannot disable 'reul'.*Did you mean 'relu'"),
        ({"shapes": [{"x": [((1, 3),) * 3, ((2, 3),) * 3]}]}, "one range, not 2"),
        ({"device": 1}, "the device as text"),
        ({"workspace": "lots"}, "Cannot read the size"),
        ({"min_subgraph_size": "3"}, "whole number"),
        ({"device": "abacus"}, "offers the device 'abacus'"),
    ],
)
def test_a_wrong_option_is_explained(chain, options, words):
    with pytest.raises(TrtxError, match=words):
        trtx.compile(chain("relu", shape=[-1, 3]), **{"shapes": {"x": (1, 3)}, **options})


def test_text_is_no_boolean():
    op = Op("scale", {"X": "x"}, {"Out": "y"}, {"bias_after_scale": "false"})
    with pytest.raises(TrtxError, match="the text 'false' for bias_after_scale"):
        trtx.compile(Graph({"x": TensorType(np.float32, [2])}, [op], ["y"]))


def named(x, y):
    return Graph({x: TensorType(np.float32, [2, 3])}, [Op("relu", {"X": x}, {"Out": y})], [y])


@pytest.mark.parametrize("name", ["a\0b", "\ud800", "n" * 4096], ids=["NUL", "surrogate", "long"])
def test_a_name_that_tensorrt_would_mangle_is_refused(name):
    for graph in (named(name, "y"), named("x", name)):
        with pytest.raises(TrtxError, match="TensorRT cannot name a tensor"):
            trtx.compile(graph)


def test_other_names_are_kept():
    x, y = "图 像:0'", "n" * 4095
    assert trtx.compile(named(x, y)).run({x: X})[y].sum() == 3


def test_threads_get_their_own_results(model):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: model.run({"x": np.full((1 + n % 4, 3), float(n))})["y"], range(200)))
    assert [result.tolist() for result in results] == [[[n] * 3] * (1 + n % 4) for n in range(200)]


def test_a_closed_model_says_so(chain):
    with trtx.compile(chain("relu")) as model:
        model.close()
    with pytest.raises(TrtxError, match="closed"):
        model.run({"x": X[0]})


def test_sizes_may_be_numpy_arrays(chain):
    graph, corners = chain("relu", shape=[-1, 3]), np.array([[1, 3], [2, 3], [4, 3]])
    for given in (corners, tuple(corners)):
        assert str(trtx.compile(graph, shapes={"x": given}).settings.profiles[0]["x"]) == "1x3:2x3:4x3"
    with pytest.raises(TrtxError, match="shapes must map input names"):
        trtx.compile(graph, shapes=corners[0])
