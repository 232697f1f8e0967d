"""The engine in the real PaddleX and PaddleOCR, with no Paddle. `tox -e paddlex` runs these."""

import importlib.util
import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

if not importlib.util.find_spec("paddlex"):
    pytest.skip("needs PaddleX: use the tox environment paddlex", allow_module_level=True)

import paddleocr
import paddlex
import yaml
from ocr_pages import model_arguments, read_page, render_page
from paddlex.inference.models.bindings import default_registry
from paddlex.inference.models.runners import PaddleStaticRunner
from seeded import sample_inputs, write_seeded
from table_models import read_tables, structure_arguments

import trtx
import trtx_paddlex  # noqa: F401
from trtx_paddle import inference

pytestmark = pytest.mark.slow
PADDLE = json.loads(Path(__file__).with_name("paddle.json").read_text("utf-8"))
RECOGNISER, CLASSIFIER = "en_PP-OCRv3_mobile_rec", "PP-LCNet_x0_25_textline_ori"


@pytest.fixture(autouse=True)
def _device(_own_cache, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", os.environ.get("TRTX_TEST_DEVICE", "simulator"))


@pytest.fixture
def models(shared, tmp_path):
    return model_arguments(shared, tmp_path)


@pytest.fixture
def builds(caplog, monkeypatch):
    """Counts the builds since it was last asked."""
    monkeypatch.setattr(logging.getLogger("paddlex"), "propagate", True)

    def count():
        found = {id(record) for record in caplog.records if record.getMessage().startswith("Building for")}
        caplog.clear()
        return len(found)

    return count


@pytest.fixture
def classify(models):
    def create(**options):
        return paddlex.create_model(CLASSIFIER, models["textline_orientation_model_dir"], engine="trtx", **options)

    return create


def test_trtx_itself_imports_no_paddlex():
    program = "import sys, trtx.ext, trtx_paddle.inference; trtx.ext.installed(); sys.exit('paddlex' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_static_model_keeps_its_predictor():
    static = [engines for engines in default_registry._registry.values() if "paddle_static" in engines]
    assert len(static) > 200
    assert all(engines["trtx"].predictor is engines["paddle_static"].predictor for engines in static)


@pytest.mark.filterwarnings("error::trtx.FallbackWarning")
def test_pages_give_paddles_texts_and_boxes_and_wait_for_no_build(models, builds):
    # PaddleX 3.7.2 turns all the lines of a batch as it turns the first, whatever the engine.
    ocr = paddleocr.PaddleOCR(engine="trtx", textline_orientation_batch_size=1, **models)
    assert builds() == 3
    assert [read_page(ocr, render_page(*record["page"])) for record in PADDLE] == [record["lines"] for record in PADDLE]
    assert {line["turned"] for line in PADDLE[0]["lines"]} == {False, True}
    assert builds() == 0
    assert "paddle" not in sys.modules


def test_tables_are_paddles(shared, tmp_path):
    pipeline = paddleocr.PPStructureV3(engine="trtx", **structure_arguments(shared, tmp_path))
    assert read_tables(pipeline, render_page(*PADDLE[0]["page"])) == PADDLE[0]["tables"]


def test_requests_past_the_declared_maximum_are_served(models, builds):
    folder = models["text_recognition_model_dir"]
    runner, graph = paddlex.create_predictor(RECOGNISER, model_dir=folder, engine="trtx").runner, trtx.load(folder)
    assert builds() == 1
    for batch, width, expected in ((1, 3300, 1), (1, 3600, 0), (9, 160, 1), (11, 200, 0), (2, 320, 0)):
        x = np.random.default_rng(width).uniform(-1, 1, (batch, 3, 32, width)).astype(np.float32)
        np.testing.assert_allclose(runner([x]), list(trtx.reference(graph, {"x": x}).values()), atol=1e-4)
        assert builds() == expected


def test_a_folder_with_no_ranges_needs_two_builds(models, builds):
    file = Path(models["text_detection_model_dir"], "inference.yml")
    file.write_text(
        yaml.safe_dump({key: value for key, value in yaml.safe_load(file.read_text()).items() if key != "Hpi"})
    )
    detector = paddleocr.TextDetection(model_name="PP-OCRv3_mobile_det", model_dir=str(file.parent), engine="trtx")
    for height, width in ((120, 200), (180, 260), (64, 400), (240, 170), (120, 320), (300, 200)):
        (result,) = detector.predict(render_page(height, width, 0))
        assert len(result["dt_polys"]) >= height // 56
    assert builds() == 2


def test_the_config_reaches_the_build(classify, tmp_path):
    config = {"precision": "fp16", "shapes": {"x": (2, 3, 80, 160)}, "keep_fp32": ["softmax", "yolo_box"]}
    model = classify(engine_config={"trtx": {**config, "cache": tmp_path / "engines"}}, batch_size=2)
    line = render_page(56, 200, 1)
    assert [result["label_names"] for result in model.predict([line, line[::-1, ::-1]])] == [
        ["0_degree"],
        ["180_degree"],
    ]
    settings = model._predictor.runner.model.latest.settings
    assert (settings.precision, settings.keep_fp32) == ("fp16", ("softmax",))
    assert str(settings.profiles[0]["x"]) == "2x3x80x160"
    assert list((tmp_path / "engines").iterdir())


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"engine_config": {"precison": "fp16"}}, "precison"),
        ({"engine_config": {"precision": "half"}}, "Unknown precision 'half'"),
        ({"engine_config": {"shapes": {"image": (1, 3, 80, 160)}}}, "no input 'image'"),
        ({"device": "npu:0"}, "'gpu' or 'cpu'"),
    ],
)
def test_a_wrong_config_is_named(classify, options, why):
    with pytest.raises((ValueError, trtx.TrtxError), match=why):
        classify(**options)


def test_the_device_picks_the_gpu(classify, monkeypatch):
    def refuse(name):
        raise trtx.TrtxError(name)

    monkeypatch.delenv("TRTX_DEVICE")
    monkeypatch.setattr("trtx._model.growing.open_device", refuse)
    with pytest.raises(trtx.TrtxError, match=r"^cuda:1$"):
        classify(device="gpu:1")


@pytest.fixture
def paddle_is_the_stand_in(monkeypatch):
    """PaddleX's own runner for Paddle then calls the stand-in."""
    device = SimpleNamespace(is_compiled_with_cuda=lambda: True, cuda=SimpleNamespace(device_count=lambda: 1))
    paddle = SimpleNamespace(inference=inference, device=device, is_compiled_with_rocm=lambda: False)
    monkeypatch.setitem(sys.modules, "paddle", paddle)
    monkeypatch.setitem(sys.modules, "paddle.inference", inference)
    monkeypatch.setattr("paddlex.utils.deps.require_deps", lambda *names, obj_name: None)


@pytest.mark.usefixtures("paddle_is_the_stand_in")
@pytest.mark.parametrize("mode", ["paddle", "trt_fp32"])
@pytest.mark.parametrize(("name", "source"), [("PP-YOLOE_plus-S", "ppyolo_tiny"), ("PP-LiteSeg-T", "ppliteseg")])
def test_paddlexs_code_for_detection_and_segmentation_runs_on_the_stand_in(shared, tmp_path, name, source, mode):
    graph = trtx.load(write_seeded(shared / "models" / source, tmp_path, (1, 3, 64, 64)))
    inputs = sample_inputs(graph, (1, 3, 64, 64), seed=1)
    config = {
        "device_type": "gpu",
        "run_mode": mode,
        "enable_cinn": True,
        "trt_dynamic_shapes": {key: [list(array.shape)] * 3 for key, array in inputs.items()},
    }
    outputs = PaddleStaticRunner(name, tmp_path, "model", config)([inputs[key] for key in sorted(inputs)])
    for found, expected in zip(outputs, trtx.reference(graph, inputs).values(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
