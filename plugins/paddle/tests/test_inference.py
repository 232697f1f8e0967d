"""The stand-in for paddle.inference, on small models."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from seeded import write_seeded

import trtx
from trtx import FallbackWarning, TrtxError
from trtx_paddle import inference
from trtx_paddle.inference import Config, PrecisionType, create_predictor
from trtx_paddle.inference._threads import Callers


@pytest.fixture(autouse=True)
def _simulate(_own_cache, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", "simulator")


@pytest.fixture
def folder(affine, tmp_path):
    return affine.save(tmp_path / "my model")


@pytest.fixture
def config(folder):
    return Config(str(folder / "model.pdmodel"), str(folder / "model.pdiparams"))


def rows(count, start=0):
    return np.arange(start, start + 3 * count, dtype=np.float32).reshape(count, 3)


def right(x):
    return x @ np.arange(6).reshape(3, 2) + [10, 20]


def infer(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle("y").copy_to_cpu()


def test_every_way_to_name_a_model(folder, affine, config):
    from_memory, set_later = Config(), Config()
    from_memory.set_model_buffer(affine.graph + b"rest", len(affine.graph), affine.params, len(affine.params))
    set_later.set_model(folder / "model.pdmodel", folder / "model.pdiparams")
    for one in (config, Config(config), Config(str(folder)), Config(str(folder), "model"), from_memory, set_later):
        np.testing.assert_array_equal(infer(create_predictor(one), rows(2)), right(rows(2)))


def test_a_run_handed_to_another_thread_replaces_the_earlier_result(config):
    predictor = create_predictor(config)
    infer(predictor, rows(2))
    predictor.get_input_handle("x").copy_from_cpu(rows(2, 50))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.run).result()
    np.testing.assert_array_equal(predictor.get_output_handle("y").copy_to_cpu(), right(rows(2, 50)))


def test_the_calls_of_paddles_toolkits(config):
    config.enable_use_gpu(500, 0)
    config.enable_tensorrt_engine(1 << 25, min_subgraph_size=1, precision_mode=Config.Precision.Half)
    config.enable_memory_optim()
    config.disable_glog_info()
    config.delete_pass("fc_fuse_pass")
    config.pass_builder().append_pass("conv_bn_fuse_pass")
    config.switch_ir_optim(True)
    config.switch_use_feed_fetch_ops(False)
    config.set_cpu_math_library_num_threads(4)
    config.disable_mkldnn()
    config.enable_new_ir(True)
    config.enable_new_executor()
    config.exp_disable_mixed_precision_ops({"feed", "fetch", "conv2d", "pd_op.elementwise_add"})
    predictor = create_predictor(config)
    np.testing.assert_array_equal(infer(predictor, rows(2)), right(rows(2)))
    predictor.clear_intermediate_tensor()
    predictor.try_shrink_memory()
    settings = predictor.model.settings
    assert (settings.precision, settings.keep_fp32, settings.workspace) == ("fp16", ("elementwise_add",), None)
    assert "version: 2.6" in inference.get_version()
    assert inference.get_trt_runtime_version() >= (8, 2, 0)  # PaddleDetection refuses an older one


def test_handles_work_from_before_the_first_run_and_copy(config):
    predictor = create_predictor(config)
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x"], ["y"])
    x, y = predictor.get_input_handle("x"), predictor.get_output_handle("y")
    x.reshape([5, 3])
    assert x.shape() == [5, 3]
    for count in (2, 7):
        data = rows(count)
        x.copy_from_cpu(data)
        data[:] = -1
        predictor.run()
        y.copy_to_cpu()[:] = -1
        np.testing.assert_array_equal(y.copy_to_cpu(), right(rows(count)))
        assert (x.shape(), y.shape(), y.type()) == ([count, 3], [count, 2], inference.DataType.FLOAT32)


def test_run_takes_and_gives_a_list(config):
    (y,) = create_predictor(config).run([np.asfortranarray(rows(2), np.float64)])
    np.testing.assert_array_equal(y.numpy(), right(rows(2)))


def test_misuse_is_named_and_leaves_the_predictor_usable(config):
    predictor = create_predictor(config)
    with pytest.raises(TrtxError, match=r"no input 'image'\. Its inputs: x"):
        predictor.get_input_handle("image")
    with pytest.raises(TrtxError, match=r"'x' has no data\. Call copy_from_cpu"):
        predictor.run()
    infer(predictor, rows(1))
    built = predictor.model
    for wrong, why in ((np.ones(3, "f"), "the model takes"), (np.ones((1, 4), "f"), "matmul"), (rows(1) > 0, "bool")):
        with pytest.raises(TrtxError, match=why):
            infer(predictor, wrong)
        with pytest.raises(TrtxError, match="'y' has no data"):
            predictor.get_output_handle("y").copy_to_cpu()
    np.testing.assert_array_equal(infer(predictor, rows(1)), right(rows(1)))
    assert predictor.model is built


def test_a_subgraph_needs_more_than_min_subgraph_size_ops(config):
    config.enable_tensorrt_engine(min_subgraph_size=1)
    kept = create_predictor(config)
    config.enable_tensorrt_engine(min_subgraph_size=2)
    dropped = create_predictor(config)
    with pytest.warns(FallbackWarning):
        np.testing.assert_array_equal(infer(dropped, rows(1)), infer(kept, rows(1)))
    assert (len(kept.model.program.engines), len(dropped.model.program.engines)) == (1, 0)


def test_disabled_ops_run_on_the_host(config):
    config.enable_tensorrt_engine(min_subgraph_size=0)
    config.exp_disable_tensorrt_ops(["elementwise_add"])
    predictor = create_predictor(config)
    with pytest.warns(FallbackWarning, match="elementwise_add"):
        np.testing.assert_array_equal(infer(predictor, rows(1)), right(rows(1)))


def test_disable_gpu_runs_in_fp32_and_says_where(config, caplog):
    config.enable_use_gpu(100, 0, PrecisionType.Half)
    half = create_predictor(config)
    config.disable_gpu()
    full = create_predictor(config)
    np.testing.assert_array_equal(infer(half, rows(1)), infer(full, rows(1)))
    assert (half.model.settings.precision, full.model.settings.precision) == ("fp16", "fp32")
    assert len(full.model.program.engines) == 1
    assert "no CPU back end" in caplog.text


@pytest.mark.parametrize(
    ("variable", "index", "device"), [("", 0, "cuda"), ("", 1, "cuda:1"), ("cuda:2", 1, "cuda:2"), ("auto", 0, "auto")]
)
def test_the_device_is_cuda_unless_the_variable_says(config, monkeypatch, variable, index, device):
    def refuse(name):
        raise TrtxError(name)

    monkeypatch.setenv("TRTX_DEVICE", variable)
    monkeypatch.setattr("trtx._model.growing.open_device", refuse)
    config.enable_use_gpu(100, index)
    with pytest.raises(TrtxError, match=f"^{device}$"):
        create_predictor(config)


def test_what_cannot_be_honoured_raises(config):
    with pytest.raises(TrtxError, match="PaddleSlim"):
        config.enable_tensorrt_engine(precision_mode=PrecisionType.Int8)
    config.enable_tensorrt_engine(precision_mode=PrecisionType.Int8, use_calib_mode=False)
    with pytest.raises(TrtxError, match=r"needs a quantised model.*PaddleSlim"):
        create_predictor(config)
    for call in ("enable_mkldnn_int8", "enable_mkldnn_bfloat16", "enable_low_precision_io", "enable_xpu"):
        with pytest.raises(TrtxError):
            getattr(config, call)()


def test_what_paddlex_calls_is_there(config):
    config.enable_cinn()
    config.enable_tensorrt_engine(min_subgraph_size=1, precision_mode=PrecisionType.Half)
    inference.InternalUtils.disable_tensorrt_half_ops(config, {"elementwise_add", "layer_norm"})
    config.exp_disable_mixed_precision_ops({"feed", "fetch"})
    predictor = create_predictor(config)
    infer(predictor, rows(1))
    assert predictor.model.settings.keep_fp32 == ("elementwise_add",)
    assert not config.lite_engine_enabled()
    assert inference.get_num_bytes_of_data_type(inference.DataType.BFLOAT16) == 2


def test_use_static_caches_engines_and_sees_new_weights(config, affine, folder, tmp_path):
    def entries():
        return {file.name: file.stat().st_ino for file in (tmp_path / "engines").glob("*.program")}

    config.set_optim_cache_dir(str(tmp_path / "engines"))
    config.enable_tensorrt_engine(min_subgraph_size=1, use_static=True)
    infer(create_predictor(config), rows(1))
    first = entries()
    infer(create_predictor(config), rows(1))
    assert len(first) == 1
    assert entries() == first
    affine.weights["b"] += 1
    affine.save(folder)
    np.testing.assert_array_equal(infer(create_predictor(config), rows(1)), right(rows(1)) + 1)


@pytest.mark.parametrize("cloned", [False, True])
def test_threads_and_clones_keep_their_own_data(config, cloned):
    shared, barrier = create_predictor(config), threading.Barrier(4, timeout=60)

    def work(number):
        predictor = shared.clone() if cloned else shared
        for turn in range(3):
            x = rows(1 + number + turn, 100 * number)
            predictor.get_input_handle("x").copy_from_cpu(x)
            barrier.wait()
            predictor.run()
            barrier.wait()
            yield np.array_equal(predictor.get_output_handle("y").copy_to_cpu(), right(x))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: list(work(number)), range(4))) == [[True] * 3] * 4
    with pytest.raises(TrtxError, match="no data"):
        shared.get_output_handle("y").copy_to_cpu()


def test_the_calls_of_clones_overlap(config, monkeypatch):
    first, all_in = create_predictor(config), threading.Barrier(4, timeout=60)
    infer(first, rows(2))
    run = first.model.executable.run
    monkeypatch.setattr(first.model.executable, "run", lambda *given, **more: (all_in.wait(), run(*given, **more))[1])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: infer(first.clone(), rows(2, number)), range(4)))
    np.testing.assert_array_equal(results, [right(rows(2, number)) for number in range(4)])


def test_a_run_can_be_handed_to_another_thread(config):
    predictor = create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(rows(2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.run).result()
    np.testing.assert_array_equal(predictor.get_output_handle("y").copy_to_cpu(), right(rows(2)))


def elsewhere(function, *arguments):
    """In a new thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_a_thread_that_set_no_input_gets_nothing_of_anothers_request(config):
    predictor = create_predictor(config)
    x, y = predictor.get_input_handle("x"), predictor.get_output_handle("y")
    x.copy_from_cpu(rows(2))
    predictor.run()
    for call in (predictor.run, x.copy_to_cpu, y.copy_to_cpu):
        with pytest.raises(TrtxError, match="no data in this thread"):
            elsewhere(call)
    assert elsewhere(y.shape) == [0]
    for call in (predictor.clone().run, predictor.clone().get_output_handle("y").copy_to_cpu):
        with pytest.raises(TrtxError, match="no data"):
            call()
    np.testing.assert_array_equal(y.copy_to_cpu(), right(rows(2)))


def test_an_input_is_handed_to_one_thread_which_may_read_the_result(config):
    predictor = create_predictor(config)

    def run_twice_and_read():
        predictor.run()
        predictor.run()
        return predictor.get_output_handle("y").copy_to_cpu()

    for start in (0, 50):
        predictor.get_input_handle("x").copy_from_cpu(rows(2, start))
        np.testing.assert_array_equal(elsewhere(run_twice_and_read), right(rows(2, start)))
    with pytest.raises(TrtxError, match="no data in this thread"):
        elsewhere(predictor.run)


def test_a_late_answer_does_not_replace_that_of_a_newer_input():
    callers = Callers(["x"])
    callers.give("x", 1)
    late = elsewhere(callers.take)
    callers.give("x", 2)
    callers.answer(callers.take(), {"y": 20})
    elsewhere(callers.answer, late, {"y": 10})
    assert callers.current.outputs == {"y": 20}


def test_threads_share_a_constant_input_but_not_one_that_was_part_of_a_request():
    callers = Callers(["image", "scale"])

    def request(image):
        callers.give("image", image)
        callers.answer(taken := callers.take(), {"y": image})
        return taken.arrays

    callers.give("scale", 0.5)
    assert [elsewhere(request, image) for image in (1, 2)] == [{"image": 1, "scale": 0.5}, {"image": 2, "scale": 0.5}]
    assert callers.current.outputs == {}
    callers.give("image", 3)
    with pytest.raises(TrtxError, match="'scale' has no data in this thread"):
        elsewhere(request, 4)


@pytest.mark.parametrize("name", ["model.pdiparams", "model.pdmodel", "labels.txt", "new/"])
def test_collected_ranges_replace_no_other_kind_of_file(config, folder, name):
    (folder / "labels.txt").write_text("cat")
    config.collect_shape_range_info(f"{folder}/{name}")
    with pytest.raises(TrtxError, match="Cannot write"):
        create_predictor(config)


@pytest.mark.slow
def test_paddledetections_workspace_does_not_stop_a_build(shared, tmp_path):
    graph_file = write_seeded(shared / "models" / "ppyolo_tiny", tmp_path, (1, 3, 64, 64))
    config = Config(graph_file, graph_file.with_suffix(".pdiparams"))
    config.enable_tensorrt_engine(workspace_size=1 << 25, max_batch_size=1, min_subgraph_size=3)
    shapes = {"image": [1, 3, 640, 640], "im_shape": [1, 2], "scale_factor": [1, 2]}
    config.set_trt_dynamic_shape_info(shapes, shapes, shapes)
    assert create_predictor(config).model.program.engines


@pytest.mark.slow
def test_the_example_in_the_docs(shared, monkeypatch):
    page = Path(__file__).parents[3] / "docs" / "paddle-inference.md"
    monkeypatch.chdir(shared / "models")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[1], names)
    (expected,) = trtx.reference(trtx.load("ppocr_cls"), {"x": names["images"]}).values()
    np.testing.assert_allclose(names["scores"], expected, atol=0.03)
