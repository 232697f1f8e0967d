"""Plans whose kernels leave a result unwritten are refused."""

import re

import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError, trt
from trtx.ext import is_rtx

pytestmark = pytest.mark.skipif(
    not is_rtx() or trt.__version__.startswith("1.4."), reason="its plans have another form"
)
OPS = {"tanh": {}, "reduce_sum": {"dim": [0, 1]}}  # the second one's kernel is declared with launch bounds


def build(type_):
    graph = Graph({"x": TensorType("float32", [-1, 3])}, [Op(type_, {"X": "x"}, {"Out": "y"}, OPS[type_])], ["y"])
    return trtx.compile(graph, shapes={"x": [(1, 3), (2, 3), (4, 3)]}, device="simulator", cache=False)


@pytest.mark.parametrize("type_", OPS)
@pytest.mark.parametrize(("place", "is_refused"), [(-1, True), (0, False)], ids=["its output", "its input"])
def test_a_kernel_may_ignore_an_input_but_not_an_output(monkeypatch, type_, place, is_refused):
    real = trt.Builder.build_serialized_network

    def without_a_pointer(kernel):
        pointer = re.findall(rb"\* __restrict__ (__v\d+)", kernel[1])[place]
        return kernel[1] + re.sub(pointer + rb"\b", b"nothing", kernel[2])

    def spoilt(*arguments):
        return re.sub(rb"(?s)(__myl_\w+\(\n.*?\))(.*?\n\}\n)", without_a_pointer, bytes(real(*arguments)))

    monkeypatch.setattr(trt.Builder, "build_serialized_network", spoilt)
    if is_refused:
        with pytest.raises(TrtxError, match=rf"miscompiled the engine of {type_} \(y\): .* leaves a result unwritten"):
            build(type_)
    else:
        assert b"nothing" in build(type_).program.engines[0].plan
