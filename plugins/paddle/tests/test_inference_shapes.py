"""The stand-in for paddle.inference: shape ranges that are given, collected, or learnt from the runs."""

import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import TrtxError
from trtx_paddle.inference import Config, create_predictor

pytestmark = pytest.mark.filterwarnings("error::trtx.FallbackWarning")


def entry(name, low, high, best, more=""):
    ends = {"min": low, "max": high, "opt": best}
    sizes = "".join(f"  {end}_shape: {size}\n" for end, shape in ends.items() for size in shape)
    return f'shape_range_info {{\n  name: "{name}"\n{sizes}{more}}}\n'


@pytest.fixture
def config(classic, tmp_path, monkeypatch):
    """Adds the two halves of each row, so it needs even widths, as a detector needs multiples of 32."""
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    model = classic({"x": [-1, -1]}).op("split", {"X": "x"}, {"Out": "left right"}, axis=1, num=2)
    model.op("elementwise_add", {"X": "left", "Y": "right"}, {"Out": "y"}).fetch("y")
    config = Config(str(model.save(tmp_path / "model")))
    config.enable_tensorrt_engine(max_batch_size=4, min_subgraph_size=1)
    return config


def check(predictor, batch, width):
    """Run a shape, and return the range that it ran in."""
    x = np.arange(batch * width, dtype=np.float32).reshape(batch, width)
    np.testing.assert_array_equal(predictor.run([x])[0], x[:, : width // 2] + x[:, width // 2 :])
    return str(predictor.model.settings.profiles[0]["x"])


@pytest.fixture
def builds(monkeypatch):
    """The shapes of each build that succeeded."""
    made = []

    def compile_(graph, shapes, **options):
        model = trtx.compile(graph, shapes=shapes, **options)
        made.append(shapes)
        return model

    monkeypatch.setattr("trtx._model.growing.compile", compile_)
    return made


def declare(config, low, best, high):
    shapes = {"trt_dynamic_shapes": {"x": [low, best, high]}}
    Path(config.model_dir(), "inference.yml").write_text(
        json.dumps({"Hpi": {"backend_configs": {"paddle_infer": shapes}}})
    )


def test_the_folders_range_is_built_at_once_and_may_be_passed(config, builds):
    declare(config, [1, 4], [1, 8], [3, 16])
    predictor = create_predictor(config)
    first = predictor.model
    assert {check(predictor, *shape) for shape in ((1, 4), (3, 16), (2, 10))} == {"1x4:1x8:3x16"}
    assert {check(predictor, *shape) for shape in ((1, 18), (3, 36), (1, 4))} == {"1x4:1x8:3x36"}
    assert len(builds) == 2
    first.run({"x": np.zeros((1, 4), np.float32)})  # it is still open, for the requests in its range


def test_a_given_range_wins_over_the_folders(config):
    declare(config, [1, 4], [1, 8], [3, 16])
    config.set_trt_dynamic_shape_info({"x": [1, 2]}, {"x": [1, 6]}, {"x": [1, 6]})
    assert check(create_predictor(config), 1, 6) == "1x2:1x6:1x6"


def test_the_folders_fixed_size_takes_max_batch_size(config):
    declare(config, *[[1, 8]] * 3)
    assert check(create_predictor(config), 4, 8) == "1x8:1x8:4x8"


def test_a_damaged_yml_stops_nothing(config):
    Path(config.model_dir(), "inference.yml").write_text("Hpi: [")
    assert check(create_predictor(config), 1, 8) == "1x8:1x8:4x8"


def test_a_request_in_range_does_not_wait_for_another_threads_build(config, monkeypatch):
    declare(config, [1, 4], [1, 8], [3, 16])
    predictor, building, answered = create_predictor(config), threading.Event(), threading.Event()

    def compile_(*args, **options):
        building.set()
        assert answered.wait(60)
        return trtx.compile(*args, **options)

    monkeypatch.setattr("trtx._model.growing.compile", compile_)
    with ThreadPoolExecutor(1) as pool:
        outside = pool.submit(check, predictor.clone(), 1, 20)
        assert building.wait(60)
        assert check(predictor, 2, 8) == "1x4:1x8:3x16"
        answered.set()
        assert outside.result() == "1x4:1x8:3x40"


def test_an_axis_that_starts_to_vary_gets_room_on_both_sides(config, builds):
    predictor = create_predictor(config)
    for width in (96, 128, 32, 256, 64):
        check(predictor, 1, width)
    assert len(builds) == 2


def test_a_huge_range_is_not_multiplied(config):
    declare(config, [1, 4], [1, 8], [1, 2**25])
    assert check(create_predictor(config), 2, 16) == "1x4:1x8:4x32"


def test_the_first_run_builds_for_batches_up_to_max_batch_size(config):
    predictor = create_predictor(config)
    assert predictor.model is None
    assert {check(predictor, batch, 8) for batch in (2, 1, 4, 3)} == {"1x8:2x8:4x8"}
    assert check(predictor, 5, 8) == "1x8:2x8:10x8"


@pytest.mark.parametrize("widths", [range(2, 130, 2), range(128, 0, -2)])
def test_creeping_sizes_need_few_builds_and_one_model(config, widths):
    predictor, built, models = create_predictor(config), set(), weakref.WeakSet()
    for width in widths:
        built.add(check(predictor, 1, width))
        models.add(predictor.model)
    assert len(built) <= 7
    assert len(models) == 1


def test_a_failed_request_leaves_the_model(config, builds):
    predictor = create_predictor(config)
    built, model = check(predictor, 2, 8), predictor.model
    with pytest.raises(TrtxError, match="split"):
        check(predictor, 2, 7)
    assert len(builds) == 1
    assert (check(predictor, 2, 8), predictor.model) == (built, model)


@pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")
def test_an_empty_request_leaves_the_model(config):
    predictor = create_predictor(config)
    built, model = check(predictor, 2, 8), predictor.model
    assert check(predictor, 0, 8) == built
    assert predictor.model is model


def test_no_range_is_widened_until_ops_fall_back(classic, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    model = classic({"x": [1, -1]}).op("argsort", {"X": "x"}, {"Out": "y", "Indices": "order"}).fetch("y")
    config = Config(str(model.save(tmp_path / "model")))
    config.enable_tensorrt_engine(min_subgraph_size=0)
    predictor = create_predictor(config)
    for width in (3000, 3100):  # TensorRT sorts at most 3840 values
        x = np.random.default_rng(0).random((1, width), np.float32)
        np.testing.assert_array_equal(predictor.run([x])[0], np.sort(x))
        assert not predictor.model.program.fallbacks


def test_a_guessed_batch_sends_no_op_to_the_host(classic, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    model = classic({"x": [-1, 3]}).op("squeeze2", {"X": "x"}, {"Out": "y"}, axes=[0]).fetch("y")
    config = Config(str(model.save(tmp_path / "model")))
    config.enable_tensorrt_engine(max_batch_size=8, min_subgraph_size=0)
    predictor = create_predictor(config)
    assert predictor.run([np.ones((1, 3), np.float32)])[0].shape == (3,)
    assert not predictor.model.program.fallbacks


def test_a_range_stays_where_the_model_is_valid(classic, tmp_path, monkeypatch, builds):
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    model = classic({"x": [-1, -1]}).op("reshape2", {"X": "x"}, {"Out": "y"}, shape=[12]).fetch("y")
    config = Config(str(model.save(tmp_path / "model")))
    config.enable_tensorrt_engine(max_batch_size=8, min_subgraph_size=0)
    predictor, x = create_predictor(config), np.arange(12, dtype=np.float32)
    for shape in ((2, 6), (3, 4)) * 2:
        np.testing.assert_array_equal(predictor.run([x.reshape(shape)])[0], x)
    assert len(builds) == 2  # no range holds both, so both builds are kept


def test_a_given_range_is_built_at_once_and_kept_to(config):
    config.set_trt_dynamic_shape_info({"x": [1, 2], "left": [9]}, {"x": [3, 16], "left": [9]}, {"x": [2, 8]})
    predictor = create_predictor(config)
    assert predictor.model is not None
    assert check(predictor, 3, 4) == "1x2:2x8:3x16"
    with pytest.raises(TrtxError, match="4x4, which is outside the range 1x2:2x8:3x16"):
        check(predictor, 4, 4)


def test_a_given_range_may_have_corners_that_the_model_cannot_run(config, caplog):
    config.set_trt_dynamic_shape_info({"x": [1, 3]}, {"x": [1, 99]}, {"x": [1, 8]})
    check(create_predictor(config), 1, 6)
    assert "cannot be built" in caplog.text


@pytest.mark.parametrize("widest", [0, 8])
def test_a_failed_build_blames_the_ranges_only_if_their_optimum_builds(config, caplog, monkeypatch, widest):
    def compile_(graph, *, shapes, **options):
        if shapes[0]["x"].max[1] > widest:
            raise TrtxError("The GPU is out of memory.")
        return trtx.compile(graph, shapes=shapes, **options)

    monkeypatch.setattr("trtx._model.growing.compile", compile_)
    config.set_trt_dynamic_shape_info({"x": [1, 2]}, {"x": [1, 16]}, {"x": [1, 8]})
    with nullcontext() if widest else pytest.raises(TrtxError, match="out of memory"):
        check(create_predictor(config), 1, 8)
    assert ("cannot be built" in caplog.text) == bool(widest)


@pytest.mark.parametrize(
    ("ranges", "why"),
    [
        ([{"image": [1, 2]}] * 3, "the model's inputs are x"),
        ([{"x": [1, 2, 3]}] * 3, "need 2 sizes"),
        ([{"x": [1, 2]}, {"x": [1, 4]}, {"x": [1, 8]}], "min <= opt <= max"),
    ],
)
def test_a_wrong_range_is_named(config, ranges, why):
    config.set_trt_dynamic_shape_info(*ranges)
    with pytest.raises(TrtxError, match=why):
        create_predictor(config)


def test_collected_ranges_serve_the_next_start(config, tmp_path):
    path, collecting = tmp_path / "shapes.pbtxt", Config(config)
    for one in (collecting, config):
        one.enable_tuned_tensorrt_dynamic_shape(str(path), True)
    collecting.collect_shape_range_info(str(path))
    predictor = create_predictor(collecting)
    for shape in ((1, 12), (2, 4), (3, 6), (2, 6)):
        check(predictor.clone(), *shape)
    assert path.read_text() == entry("x", (1, 4), (3, 12), (2, 6))
    tuned = create_predictor(config)
    assert check(tuned, 1, 4) == "1x4:2x6:3x12"
    assert check(tuned, 1, 16) == "1x4:2x6:3x32"


def test_paddles_file_is_read_without_its_inner_tensors(config, tmp_path):
    path = tmp_path / "shapes.pbtxt"
    text = entry("shape_0.tmp_0", [2], [2], [2], "  min_value: 1\n") + entry("x", (1, 4), (3, 12), (2, 6))
    path.write_text(text, "utf-8-sig", newline="\r\n")
    config.enable_tuned_tensorrt_dynamic_shape(str(path), False)
    predictor = create_predictor(config)
    assert check(predictor, 1, 4) == "1x4:2x6:3x12"
    with pytest.raises(TrtxError, match="allow_build_at_runtime"):
        check(predictor, 1, 16)


@pytest.mark.parametrize("content", [None, b"shape_range_info { name: ", b"\xff\xfe"])
def test_a_missing_or_broken_file_is_named(config, tmp_path, content):
    path = tmp_path / "shapes.pbtxt"
    if content:
        path.write_bytes(content)
    config.enable_tuned_tensorrt_dynamic_shape(str(path))
    with pytest.raises(TrtxError, match=r"shapes\.pbtxt.*collect_shape_range_info"):
        create_predictor(config)


def test_a_file_that_cannot_be_written_does_not_stop_inference(config, tmp_path, caplog):
    config.collect_shape_range_info(str(tmp_path / "no folder" / "shapes.pbtxt"))
    check(create_predictor(config), 1, 4)
    assert "without saving the shape ranges" in caplog.text
