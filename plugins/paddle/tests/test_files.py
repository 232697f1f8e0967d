"""Finding a model's files, and what is said of the wrong ones."""

import codecs
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import trtx
import trtx_paddle
from trtx_paddle.inference import Config, create_predictor

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
ONNX = b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x00"


def assert_affine(graph):
    assert trtx.reference(graph, {"x": np.array([[1, 0, 2]], np.float32)})["y"].tolist() == [[18, 31]]


@pytest.mark.parametrize(
    ("graph", "params"),
    [
        ("inference.pdmodel", "inference.pdiparams"),
        ("v1.2 final.pdmodel", "v1.2 final.pdiparams"),
        ("model.pdmodel", "inference.pdiparams"),
        ("model.pdmodel", "params"),
        ("__model__", "__params__"),
        ("__model__", "params"),
        ("model", "params"),
    ],
)
def test_every_naming_loads_by_folder_file_and_prefix(affine, tmp_path, graph, params):
    affine.save(tmp_path, graph, params)
    (tmp_path / "config.json").write_text('{"mode": "paddle"}')
    (tmp_path / f"._{graph}").write_bytes(b"\0\5\26\7")
    for path in (tmp_path, tmp_path / graph, tmp_path / graph.removesuffix(".pdmodel")):
        assert_affine(trtx.load(path))


def test_a_file_per_weight(affine, tmp_path):
    affine.save(tmp_path, "__model__", None)
    (tmp_path / "w").write_bytes(affine.record(affine.weights["w"], lod=[[0, 1, 3]]))
    with pytest.raises(trtx.TrtxError, match="b is missing"):
        trtx.load(tmp_path)
    (tmp_path / "b").write_bytes(affine.record(affine.weights["b"]))
    assert_affine(trtx.load(tmp_path))


@pytest.mark.parametrize("name", ["../outside", "{root}/outside", "inner/../../outside", "link"])
def test_a_weights_name_cannot_leave_the_folder(classic, tmp_path, name):
    name, value = name.format(root=tmp_path), np.ones(3, np.float32)
    model = classic({}, {name: value}).op("relu", {"X": name}, {"Out": "y"}).fetch("y")
    folder = model.save(tmp_path / "model", "__model__", None)
    (folder / "inner").mkdir()
    (tmp_path / "outside").write_bytes(model.record(value))
    (folder / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(trtx.TrtxError, match="outside the model's folder"):
        trtx.load(folder)


def test_explicit_files_and_bytes(affine, tmp_path):
    affine.save(tmp_path, "graph.bin", "values.bin")
    assert_affine(trtx_paddle.load(tmp_path / "graph.bin", tmp_path / "values.bin"))
    assert_affine(trtx_paddle.load(affine.graph, affine.params))
    with pytest.raises(trtx.TrtxError, match="3 weights, but none were given"):
        trtx_paddle.load(affine.graph)


def test_a_graph_alone_takes_given_weights(affine, tmp_path):
    affine.save(tmp_path, params=None)
    with pytest.raises(trtx.TrtxError, match=r"weights of .* are missing.*model\.pdiparams"):
        trtx.load(tmp_path)
    types = trtx_paddle.weight_types(tmp_path)
    assert list(types) == ["Unread", "b", "w"]
    assert types["w"] == trtx.TensorType("float32", [3, 2])
    assert_affine(trtx_paddle.load(tmp_path, weights={**affine.weights, "b": np.array([10.0, 20.0])}))
    for weights, message in [({"w": affine.weights["w"]}, "'b' is missing"), ({"c": np.ones(1)}, "no weight 'c'")]:
        with pytest.raises(trtx.TrtxError, match=message):
            trtx_paddle.load(tmp_path, weights=weights)


def test_a_model_with_no_weights(classic, tmp_path):
    classic({"x": [2]}).op("relu", {"X": "x"}, {"Out": "y"}).fetch("y").save(tmp_path)
    assert trtx.load(tmp_path).weights == {}
    assert trtx_paddle.load(tmp_path / "model.pdmodel", tmp_path / "model.pdiparams").outputs == ("y",)


def test_several_models_in_a_folder(affine, tmp_path):
    affine.save(tmp_path, "det.pdmodel", "det.pdiparams")
    affine.save(tmp_path, "rec.pdmodel", None)
    with pytest.raises(trtx.TrtxError, match=r"several models: det\.pdmodel, rec\.pdmodel"):
        trtx.load(tmp_path)
    assert_affine(trtx.load(tmp_path / "det"))
    with pytest.raises(trtx.TrtxError, match="are missing"):  # and it does not borrow the other's
        trtx.load(tmp_path / "rec")


def test_a_graph_in_both_formats_must_be_named(classic, json_model, tmp_path):
    classic({"x": [2]}).op("relu", {"X": "x"}, {"Out": "y"}).fetch("y").save(tmp_path)
    model = json_model()
    model.fetch(model.op("relu", model.op("data", name="x")))
    (tmp_path / "model.json").write_bytes(codecs.BOM_UTF8 + model.graph.replace(b", ", b",\r\n"))
    (tmp_path / "model.pdiparams").touch()
    message = r"ambiguous.*model\.json, model\.pdmodel.*Give the path of the file"
    for path in (tmp_path, tmp_path / "model", tmp_path / "model.pdiparams"):
        with pytest.raises(trtx.TrtxError, match=message):
            trtx.load(path)
    for config in (Config(tmp_path), Config(tmp_path, "model")):
        with pytest.raises(trtx.TrtxError, match=message):
            create_predictor(config)
    assert trtx.load(tmp_path / "model.json").outputs == ("fetch_name_0",)
    assert trtx.load(tmp_path / "model.pdmodel").outputs == ("y",)


def test_a_bare_graph_does_not_take_the_weights_of_a_newer_export(affine, tmp_path):
    affine.save(tmp_path, "model", "params")
    affine.weights["b"] += 1
    affine.save(tmp_path)
    with pytest.raises(trtx.TrtxError, match=r"ambiguous.*model, model\.pdmodel"):
        trtx.load(tmp_path)
    assert_affine(trtx.load(tmp_path / "model"))


def test_weights_both_combined_and_apart(affine, tmp_path):
    affine.save(tmp_path, "__model__", "__params__")
    for name, value in affine.weights.items():
        (tmp_path / name).write_bytes(affine.record(value))
    with pytest.raises(trtx.TrtxError, match="ambiguous: there is both __params__ and a file per weight"):
        trtx.load(tmp_path)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "uint32"])
def test_a_type_that_trtx_lacks_is_named_in_protobuf(classic, affine, dtype):
    value = np.ones(2, dtype)
    cast = classic({"x": [2]}).variable("y", [2], dtype).op("cast", {"X": "x"}, {"Out": "y"}).fetch("y")
    for files, what in [
        ([cast.graph], "tensor 'y'"),
        ([classic({}, {"w": value}).fetch("w").graph], "weight 'w'"),
        ([affine.graph, affine.record(value)], "weight 'Unread'"),
    ]:
        with pytest.raises(trtx.TrtxError, match=f"buffer has the {what} of the type {dtype}, which trtx does not"):
            trtx_paddle.load(*files)


def test_a_type_that_trtx_lacks_is_named_in_json(json_model):
    cast, product, sparse, imaginary = (json_model() for _ in range(4))
    cast.op("cast", cast.op("data", name="x"), dtype="float8_e5m2")
    product.op("relu", product.op("data", name="x", element="f8e4m3fn"))
    sparse.op("data", name="x")
    sparse.ops[0]["O"][0]["TT"]["#"] = "1.t_sparse_coo_tensor"
    imaginary.op("full")
    imaginary.ops[0]["A"] = [{"N": "value", "AT": {"#": "1.a_scalar", "D": ["complex64", 0.0, 1.0]}}]
    named = {cast: "float8_e5m2", product: "float8_e4m3fn", sparse: "sparse COO tensor", imaginary: "complex"}
    for model, name in named.items():
        with pytest.raises(trtx.TrtxError, match=f"of the type {name}, which trtx does not support"):
            trtx_paddle.load(model.fetch(model.count).graph)


def test_weights_cut_anywhere_are_called_truncated(affine):
    for size in range(len(affine.params)):
        with pytest.raises(trtx.TrtxError, match="truncated"):
            trtx_paddle.load(affine.graph, affine.params[:size])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": np.ones((2, 3), np.float32)}, r"'w' should be float32\[3, 2\], but is float32\[2, 3\]"),
        ({"w": np.ones((3, 2), np.int32)}, r"'w' should be float32\[3, 2\], but is int32"),
        ({"z": np.ones(1, np.float32)}, "bytes are left"),
    ],
)
def test_weights_of_another_model(affine, change, message):
    affine.weights.update(change)
    with pytest.raises(trtx.TrtxError, match=f"does not match the graph.*{message}.*same export"):
        trtx_paddle.load(affine.graph, affine.params)


def test_a_size_beyond_the_file_is_not_allocated(affine):
    with pytest.raises(trtx.TrtxError, match="exceeds the file"):
        trtx_paddle.load(affine.graph, affine.record(np.ones(1, np.float32), dims=[2**40, 2**20]))


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize("file", ["model.pdmodel", "model.pdiparams"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (pickle.dumps(Unpickled(), 4), "training checkpoint.*paddle.jit.save"),
        (ONNX, "ONNX file"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"\x1f\x8b\x08\0", "archive"),
    ],
    ids=["lfs", "pickle", "onnx", "html", "gzip"],
)
def test_other_content_under_a_models_name(affine, tmp_path, file, content, message):
    (affine.save(tmp_path) / file).write_bytes(content)
    with pytest.raises(trtx.TrtxError, match=f"{file} is an? {message}"):
        trtx.load(tmp_path)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("best.pdparams", "training checkpoint"),
        ("model.onnx", "ONNX file"),
        ("model.tar", "Unpack it"),
        ("model.pdiparams", "only weights"),
    ],
)
def test_other_files_alone(tmp_path, file, message):
    (tmp_path / file).write_bytes(b"anything")
    for path in (tmp_path, tmp_path / file):
        with pytest.raises(trtx.TrtxError, match=message):
            trtx.load(path)


def test_a_folder_above_the_model_and_no_model(affine, tmp_path):
    with pytest.raises(trtx.TrtxError, match="no model at"):
        trtx.load(tmp_path / "absent")
    affine.save(tmp_path / "det_infer")
    with pytest.raises(trtx.TrtxError, match=r"such as .*det_infer"):
        trtx.load(tmp_path)


def test_a_training_program(classic):
    with pytest.raises(trtx.TrtxError, match=r"no outputs.*training program"):
        trtx_paddle.load(classic({"x": [2]}).op("relu", {"X": "x"}, {"Out": "y"}).graph)


def test_loading_imports_no_paddle(affine, tmp_path):
    code = "import sys, trtx_paddle; trtx_paddle.load(sys.argv[1]); sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, affine.save(tmp_path)], check=False).returncode == 0


def test_weights_are_read_once_into_their_place(classic, tmp_path):
    weight = np.ones((1024, 4096), np.float32)
    classic({"x": [1, 1024]}, {"w": weight}).op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}).fetch("y").save(
        tmp_path
    )
    trtx.load(tmp_path)  # imports the plugins
    tracemalloc.start()
    try:
        assert np.array_equal(trtx.load(tmp_path).weights["w"][-1], weight[-1])
        assert tracemalloc.get_traced_memory()[1] < 1.2 * weight.nbytes
    finally:
        tracemalloc.stop()
