"""Programs written for paddle.inference give the same with trtx_paddle.inference in its place."""

import gc
import importlib.util
import shutil

import numpy as np
import pytest
from seeded import write_seeded

from trtx_paddle import inference


@pytest.fixture(autouse=True)
def _device(_own_cache, device, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", device)


def infer(predictor, x):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


@pytest.mark.parametrize("name", ["Config", "InternalUtils", "Predictor", "Tensor", "DataType", "PrecisionType"])
def test_the_stand_in_has_all_of_paddles_names(paddle, name):
    theirs = {member for member in dir(getattr(paddle.inference, name)) if not member.startswith("_")}
    assert theirs - {"name", "value"} <= set(dir(getattr(inference, name)))


def test_an_nhwc_network_is_one_engine(paddle, tmp_path):
    nn = paddle.nn
    paddle.seed(0)
    convolutions = [(nn.Conv2D(4, 4, 3, stride=2, data_format="NHWC"), nn.ReLU()) for _ in range(3)]
    net = nn.Sequential(*paddle.utils.flatten(convolutions), nn.Flatten(), nn.Linear(27 * 27 * 4, 10), nn.Softmax())
    spec = paddle.static.InputSpec([None, 224, 224, 4], "float32", "x")
    paddle.jit.save(paddle.jit.to_static(net, input_spec=[spec], full_graph=True), str(tmp_path / "model"))

    config = inference.Config(str(tmp_path), "model")
    config.enable_use_gpu(256, 0)
    config.enable_tensorrt_engine(1 << 30, 4, 3, inference.PrecisionType.Float32, False, False)
    predictor, models = inference.create_predictor(config), set()
    for batch in (2, 1, 4):
        x = np.random.default_rng(batch).normal(size=(batch, 224, 224, 4)).astype(np.float32)
        np.testing.assert_allclose(infer(predictor, x), net(paddle.to_tensor(x)).numpy(), rtol=1e-4)
        models.add(predictor.model)
    (model,) = models
    assert len(model.program.engines) == len(model.program.steps) == 1


def test_a_range_file_that_paddle_collected_is_read(paddle2, shared, tmp_path):
    files = [str(shared / "models" / "ppocr_cls" / f"inference.{suffix}") for suffix in ("pdmodel", "pdiparams")]
    images = [np.random.default_rng(0).normal(size=(n, 3, 48, w)).astype(np.float32) for n, w in ((1, 192), (2, 96))]
    config = paddle2.inference.Config(*files)
    config.collect_shape_range_info(str(tmp_path / "shapes.pbtxt"))
    predictor = paddle2.inference.create_predictor(config)
    expected = [infer(predictor, x) for x in images]
    del predictor  # Paddle writes the file now
    gc.collect()

    config = inference.Config(*files)
    config.enable_tensorrt_engine()
    config.enable_tuned_tensorrt_dynamic_shape(str(tmp_path / "shapes.pbtxt"), False)
    predictor = inference.create_predictor(config)
    low, _, high = predictor.model.settings.profiles[0]["x"]
    assert (low, high) == ((1, 3, 48, 96), (2, 3, 48, 192))
    for x, right in zip(images, expected, strict=True):
        np.testing.assert_allclose(infer(predictor, x), right, rtol=1e-3)


@pytest.fixture
def ocr(paddle2, monkeypatch):
    """PaddleOCR's modules `utility` and `predict_det`."""
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks the network for a newer release
    spec = importlib.util.find_spec("paddleocr")
    if spec is None:
        pytest.skip("needs PaddleOCR 2")
    monkeypatch.syspath_prepend(spec.submodule_search_locations[0])  # as its own scripts do
    return importlib.import_module("tools.infer.utility"), importlib.import_module("tools.infer.predict_det")


def page(height, width):
    import cv2

    image = np.full((height, width, 3), 255, np.uint8)
    for row, text in enumerate(["Invoice 2041", "Total 17.50", "Thank you"]):
        cv2.putText(image, text, (10 + 12 * row, 40 + 50 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (0, 0, 0), 2)
    return image


@pytest.mark.filterwarnings("error::trtx.FallbackWarning")
@pytest.mark.parametrize("gpu", ["false", "true"])
def test_paddleocr_finds_the_same_boxes(ocr, gpu, shared, tmp_path, monkeypatch):
    utility, predict_det = ocr
    folder = tmp_path / "det"  # with TensorRT, PaddleOCR writes its shape ranges there
    folder.mkdir()
    for file in (shared / "models" / "ppocrv3_det").glob("inference.*"):
        shutil.copyfile(file, folder / file.name)
    pages = [page(180, 260), page(230, 330), page(160, 290)]

    def detect(gpu):
        flags = [f"--det_model_dir={folder}", f"--use_gpu={gpu}", f"--use_tensorrt={gpu}"]
        detector = predict_det.TextDetector(utility.init_args().parse_args(flags))
        return detector.predictor, [detector(image)[0].tolist() for image in pages]

    _, expected = detect("false")
    assert all(len(boxes) >= 3 for boxes in expected)
    monkeypatch.setattr(utility, "inference", inference)
    for _ in range(2 if gpu == "true" else 1):  # the first start collects the ranges, and the second builds for them
        predictor, found = detect(gpu)
        assert found == expected
        assert len(predictor.model.program.steps) == 1
    assert (folder / "det_trt_dynamic_shape.txt").exists() == (gpu == "true")


@pytest.mark.filterwarnings("error::trtx.FallbackWarning")
def test_paddleseg_finds_the_same_labels(paddle2, shared, tmp_path):
    """PyPI has PaddleSeg's reading of deploy.yaml and its transforms, but not the script that makes the predictor."""
    if not importlib.util.find_spec("paddleseg"):
        pytest.skip("needs PaddleSeg")
    deploy = importlib.import_module("paddleseg.deploy.infer")
    write_seeded(shared / "models" / "ppliteseg", tmp_path, (1, 3, 128, 128))
    (tmp_path / "deploy.yaml").write_text(
        "Deploy: {model: model.pdmodel, params: model.pdiparams, transforms: [{type: Normalize}]}"
    )
    settings = deploy.DeployConfig(str(tmp_path / "deploy.yaml"))
    images = [
        settings.transforms({"img": page(*size).astype(np.float32)})["img"][None] for size in ((128, 192), (160, 96))
    ]

    def segment(library, configure):
        config = library.Config(settings.model, settings.params)
        config.enable_memory_optim()
        config.switch_ir_optim(True)
        configure(config)
        predictor = library.create_predictor(config)
        return [infer(predictor, np.ascontiguousarray(image)) for image in images]

    def use_tensorrt(config):
        config.enable_use_gpu(100, 0)
        config.enable_tensorrt_engine(1 << 30, 1, 3, inference.PrecisionType.Float32, False, False)
        config.set_trt_dynamic_shape_info({"x": [1, 3, 90, 90]}, {"x": [1, 3, 2000, 3000]}, {"x": [1, 3, 512, 1024]})

    expected = segment(paddle2.inference, lambda config: config.disable_gpu())
    assert len(np.unique(expected[0])) > 1
    for found, right in zip(segment(inference, use_tensorrt), expected, strict=True):
        assert found.dtype == right.dtype
        np.testing.assert_array_equal(found, right)
