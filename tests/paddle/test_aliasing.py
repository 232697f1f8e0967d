"""Writes through views, held to both Paddle's predictor and its eager mode."""

import numpy as np
import pytest

import trtx

paddle = pytest.importorskip("paddle", reason="needs Paddle: use the tox environments that have it")

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def through_detach(x):
    y = x * 2
    view = y.detach()
    view[:, 0] = 100.0
    return y.sum(1), view.sum(1)


def under_detach(x):
    y = x * 2
    view = y.detach()
    y[y > 0] = 100.0
    return y.sum(1), view.sum(1)


def detach_then_arithmetic(x):
    y = x * 2
    view = y.detach()
    view[0] = 100.0
    return y + 1, view + 1


def through_reshape(x):
    y = x * 2
    view = y.reshape([-1])
    view[0] = 100.0
    return y, view


def through_transpose(x):
    y = x * 2
    view = y.transpose([1, 0])
    view[0] = 100.0
    return y, view


def swapped_columns(x):
    y = x * 2
    first = y[:, 0]
    y[:, 0] = y[:, 1]
    y[:, 1] = first
    return (y,)


def other_columns(x):
    y = (x * 2).reshape([-1, 2])
    last = y[:, -1]
    y[:, 0] = last * 3
    return y, last


def written_back(x):
    y = x * 2
    row = y[1]
    row[::2] = 100.0
    y[1] = row
    return y, row


def through_clone(x):
    y = x * 2
    copy = y.clone()
    copy[0] = 100.0
    return y, copy


def scattered(x):
    y = x * 2
    return y[0], paddle.select_scatter(y, x[1], 0, 0)


@pytest.mark.parametrize(
    "program",
    [
        through_detach, under_detach, detach_then_arithmetic, through_reshape, through_transpose, swapped_columns,
        other_columns, written_back, through_clone, scattered,
    ],
)  # fmt: skip
def test_trtx_matches_paddle_where_that_agrees_with_itself_and_else_refuses(program, tmp_path):
    paddle.disable_static()
    eager = [tensor.numpy().tolist() for tensor in program(paddle.to_tensor(X))]
    spec = paddle.static.InputSpec([None, 4], "float32", "x")
    paddle.jit.save(paddle.jit.to_static(program, input_spec=[spec], full_graph=True), str(tmp_path / "model"))
    (graph,) = [*tmp_path.glob("*.json"), *tmp_path.glob("*.pdmodel")]
    config = paddle.inference.Config(str(graph), "")
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(X)
    predictor.run()
    if eager == [predictor.get_output_handle(name).copy_to_cpu().tolist() for name in predictor.get_output_names()]:
        assert [value.tolist() for value in trtx.reference(trtx.load(graph), {"x": X}).values()] == eager
    else:
        with pytest.raises(trtx.TrtxError, match="predictor and eager mode disagree"):
            trtx.load(graph)
