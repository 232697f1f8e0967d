"""Shapes from the files beside a model."""

import logging

import numpy as np
import pytest
import yaml

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx._net import tf32
from trtx.ext import ShapeWarning, declared_shapes, open_device

IMAGE = [[1, 3, 8, 8], [2, 3, 16, 16], [4, 3, 32, 64]]
SHOWN = "1x3x8x8:2x3x16x16:4x3x32x64"
PAIRS = [[1, 2], [2, 2], [4, 2]]
DETECTOR = {"im_shape": (-1, 2), "image": (-1, 3, -1, -1), "scale_factor": (-1, 2)}


def hpi(**shapes):
    """PyYAML writes the second section as an alias of the first, as in real files."""
    sections = {"paddle_infer": {"trt_dynamic_shapes": shapes}, "tensorrt": {"dynamic_shapes": shapes}}
    return {"Hpi": {"backend_configs": sections}}


@pytest.fixture
def beside(tmp_path):
    """A graph beside a file. By default it copies its inputs."""

    def make(content, inputs=None, ops=None, weights=None, name="inference.yml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else yaml.dump(content).encode())
        types = {name: TensorType(np.float32, shape) for name, shape in (inputs or {"x": (-1, 3, -1, -1)}).items()}
        ops = ops or [Op("relu", {"X": name}, {"Out": f"{name}.out"}) for name in types]
        return Graph(types, ops, [op.writes[0] for op in ops], weights or {}, file=tmp_path / "inference.json")

    return make


def shown(ranges):
    return {name: str(range_) for name, range_ in ranges.items()}


def compiled(graph, **options):
    return [shown(one) for one in trtx.compile(graph, device="simulator", cache=False, **options).settings.profiles]


@pytest.fixture
def folder(classic, tmp_path):
    classic({"x": (-1, 3, -1, -1)}).op("relu", {"X": "x"}, {"Out": "y"}).fetch("y").save(tmp_path)
    (tmp_path / "inference.yml").write_text(yaml.dump(hpi(x=IMAGE)))
    return tmp_path


def test_compile_takes_the_ranges_and_says_so(folder, caplog):
    lines, said = [], f"Taking shapes from {folder / 'inference.yml'}: x={SHOWN}"
    assert compiled(folder, progress=lines.append) == [{"x": SHOWN}]
    assert lines[0] == said
    with caplog.at_level(logging.INFO, "trtx"):
        assert compiled(trtx.load(folder).with_outputs(["y"])) == [{"x": SHOWN}]
    assert caplog.messages == [said]


def test_a_folder_with_no_such_file_declares_nothing(folder):
    (folder / "inference.yml").unlink()
    assert declared_shapes(trtx.load(folder)) is None


def test_given_shapes_win_and_the_other_inputs_take_their_batch(beside):
    graph = beside(hpi(image=IMAGE, scale_factor=PAIRS), DETECTOR)
    assert compiled(graph, shapes={"image": [((6, 3, 4, 4),) * 3, ((7, 3, 4, 4),) * 3]}) == [
        {"im_shape": f"{batch}x2", "image": f"{batch}x3x4x4", "scale_factor": f"{batch}x2"} for batch in (6, 7)
    ]


def test_another_name_and_an_input_left_out(beside):
    with pytest.warns(ShapeWarning, match="'img', which the model lacks. It is taken to mean 'image'"):
        profiles = compiled(beside(hpi(img=IMAGE, scale_factor=PAIRS), DETECTOR))
    assert profiles == [{"im_shape": "1x2:2x2:4x2", "image": SHOWN, "scale_factor": "1x2:2x2:4x2"}]


def test_an_ambiguous_name_is_not_guessed(beside):
    graph = beside(hpi(img=IMAGE), {"left": (-1, 3, -1, -1), "right": (-1, 3, -1, -1)})
    with pytest.raises(TrtxError, match=r"'img', which is not used.*no shape range: left is.*right is"):
        compiled(graph)


def test_an_input_that_the_export_pruned_is_named(beside):
    declared = declared_shapes(beside(hpi(x=IMAGE, im_shape=PAIRS)))
    assert shown(declared.ranges) == {"x": SHOWN}
    assert ["'im_shape', which is not used" in note for note in declared.notes] == [True]


def test_sections_that_differ(beside):
    config = hpi(x=IMAGE)
    config["Hpi"]["backend_configs"]["tensorrt"] = {"dynamic_shapes": {"x": [[1, 3, 5, 5]] * 3}}
    declared = declared_shapes(beside(config))
    assert shown(declared.ranges) == {"x": SHOWN}
    assert f"both {SHOWN} and 1x3x5x5" in declared.notes[0]
    del config["Hpi"]["backend_configs"]["paddle_infer"]
    assert shown(declared_shapes(beside(config)).ranges) == {"x": "1x3x5x5"}


@pytest.mark.parametrize(
    ("written", "used"),
    [
        ([[1, 3, 2, 8], [2, 3, 16, 16], [4, 3, 32, 64]], "1x3x5x8:2x3x16x16:4x3x32x64"),
        ([[1, 3, 2, 2], [1, 3, 2, 2], [4, 3, 32, 32]], "1x3x5x5:4x3x32x32:4x3x32x32"),
        ([[1, 1, 8, 8], [2, 1, 16, 16], [4, 1, 32, 64]], SHOWN),
        ([[1, 3, 2, 2]] * 3, None),
    ],
)
def test_a_range_is_narrowed_to_where_the_model_runs(beside, written, used):
    convolution = Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "y"})
    declared = declared_shapes(beside(hpi(x=written), ops=[convolution], weights={"w": np.ones((2, 3, 5, 5), "f")}))
    assert shown(declared.ranges).get("x") == used
    assert "at which the model cannot run" in declared.notes[0]
    assert "conv2d (y)" in declared.notes[0]


def test_a_missing_op_is_not_blamed_on_the_shapes(beside):
    with pytest.raises(TrtxError, match=r"^No installed package offers the op 'novel'"):
        compiled(beside(hpi(x=IMAGE), ops=[Op("novel", {"X": "x"}, {"Out": "y"})]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Hpi:\n  a: [1\nb: 2", "cannot be read as YAML at line 3"),
        (b"a: !!python/object/apply:builtins.print [1]", "cannot be read as YAML at line 1"),
        (b"a: 2024-13-45", "malformed value"),
        (b"[" * 1000, "nested too deeply"),
        ("label: 汽车".encode("gbk"), "not text in UTF-8"),
        (b"", "holds no settings"),
        (b"Hpi: 3", "declares no shapes"),
        (hpi(x=IMAGE[:2]), "a range is three shapes"),
        (hpi(x=IMAGE[::-1]), "not in the order"),
        (hpi(x=[[-1, 3, 8, 8]] * 3), "whole number"),
        (hpi(x=[[1, 3], [1, 3], [1]]), "number of axes"),
        (hpi(x=PAIRS), r"that input is float32\[-1, 3, -1, -1\]"),
        ({"Preprocess": [{"type": "Resize", "target_size": [800, 1333], "keep_ratio": True}]}, "fixes no size"),
        ({"Preprocess": [{"type": "Resize", "target_size": 8}, {"type": "Novel"}]}, "fixes no size"),
        ({"Preprocess": [{"type": "Resize", "target_size": "big"}]}, "'big' for a size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_useless_file_is_explained_and_is_no_obstacle(beside, content, cause):
    with pytest.raises(TrtxError, match=f"inference.yml .*{cause}.*--shape x="):
        compiled(beside(content))
    assert compiled(beside(content), shapes={"x": (1, 3, 2, 2)}) == [{"x": "1x3x2x2"}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_and_python_write_it(beside, encoding):
    text = yaml.dump(hpi(x=list(map(tuple, IMAGE)))) + "characters:\n- =\n- 猫\n"
    assert shown(declared_shapes(beside(text.replace("\n", "\r\n").encode(encoding))).ranges) == {"x": SHOWN}


@pytest.mark.parametrize(
    ("steps", "size"),
    [
        ([{"type": "Resize", "target_size": [20, 40], "keep_ratio": False}, {"type": "Permute"}], "20x40"),
        ([{"type": "Resize", "target_size": 20, "max_size": 0}, {"type": "PadStride", "stride": 32}], "32x32"),
        ([{"type": "Resize", "target_size": [9, 9], "keep_ratio": True}, {"type": "Pad", "size": [9, 12]}], "9x12"),
        ([{"type": "TopDownEvalAffine", "trainsize": [96, 128]}], "128x96"),
        ([{"type": "WarpAffine", "input_h": 8, "input_w": 16}, {"type": "PadStride", "stride": 0}], "8x16"),
    ],
)
def test_the_fixed_size_of_a_detector(beside, steps, size):
    declared = declared_shapes(beside({"Preprocess": steps}, DETECTOR, name="infer_cfg.yml"))
    assert shown(declared.ranges) == {"im_shape": "1x2", "image": f"1x3x{size}", "scale_factor": "1x2"}
    assert not declared.notes


def test_a_second_start_does_not_try_the_ranges_again(beside, tmp_path, monkeypatch):
    pool = [Op("pool2d", {"X": "x"}, {"Out": "y"}, {"pooling_type": "max", "ksize": [12, 12]})]
    options = {"device": open_device("simulator"), "cache": tmp_path / "cache"}
    first = declared_shapes(beside(hpi(x=IMAGE), ops=pool), **options)
    assert first.notes
    assert not declared_shapes(beside(hpi(x=IMAGE)), **options).notes
    monkeypatch.delattr("trtx._model.declared.graph_after")
    assert declared_shapes(beside(hpi(x=IMAGE), ops=pool), **options) == first


def test_ranges_that_a_limit_has_narrowed_are_tried_again_once_it_is_raised(beside, tmp_path, monkeypatch):
    graph = beside(hpi(x=IMAGE), ops=[Op("where_index", {"Condition": "x"}, {"Out": "y"})])
    options = {"device": open_device("simulator"), "cache": tmp_path / "cache"}
    monkeypatch.setenv("TRTX_MAX_TENSOR_BYTES", "60000")
    assert "raise the limit with TRTX_MAX_TENSOR_BYTES" in declared_shapes(graph, **options).notes[0]
    monkeypatch.delenv("TRTX_MAX_TENSOR_BYTES")
    assert shown(declared_shapes(graph, **options).ranges) == {"x": SHOWN}


def test_a_lack_of_memory_is_not_blamed_on_the_ranges(beside, tmp_path, monkeypatch):
    def failing(*_):
        raise TrtxError("relu (x.out): std::bad_alloc")

    options = {"device": open_device("simulator"), "cache": tmp_path / "cache"}
    with monkeypatch.context() as patch:
        patch.setattr("trtx._model.declared.graph_after", failing)
        with pytest.raises(TrtxError, match="ran out of memory"):
            declared_shapes(beside(hpi(x=IMAGE)), **options)
    assert shown(declared_shapes(beside(hpi(x=IMAGE)), **options).ranges) == {"x": SHOWN}


def test_trying_the_shapes_leaves_tf32_to_the_precision(folder, monkeypatch):
    monkeypatch.setattr(tf32, "_process", tf32._Process())
    monkeypatch.delenv(tf32.VARIABLE, raising=False)
    declared_shapes(trtx.load(folder), precision="tf32")
    assert (tf32._process.has_builder, tf32._process.is_off) == (True, False)


@pytest.mark.parametrize(("flags", "range_"), [("", SHOWN), ("--image x", "1x8x8x3:2x16x16x3:4x32x64x3")])
def test_build_needs_no_flag(folder, command, flags, range_):
    assert f"Taking shapes from inference.yml: x={SHOWN}" in command(f"build . -o built.trtx {flags}").err
    assert shown(trtx.open("built.trtx").settings.profiles[0]) == {"x": range_}


def test_a_damaged_file_stops_only_a_build_that_needs_it(command, folder):
    assert SHOWN in command("inspect .").out
    (folder / "inference.yml").write_text("Hpi: [")
    assert "cannot be read as YAML" in command("build . -o built.trtx", status=2).err
    assert "inference.yml" not in command("build . -o built.trtx --shape x=1x3x2x2").err
    inspected = command("inspect .")
    assert "cannot be read as YAML" in inspected.err
    assert "are a sample" in inspected.out
