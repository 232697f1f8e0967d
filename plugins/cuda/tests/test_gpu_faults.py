"""The status words of real engines and kernels."""

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError, converter, hookimpl
from trtx.ext import Kernel, Launch, Registry

pytestmark = pytest.mark.usefixtures("gpu")
SOURCE = """__global__ void picky(const float* x, float* y, int n, int* status) {
    if (threadIdx.x >= n) return;
    if (x[threadIdx.x] >= 10) *status = 1;
    y[threadIdx.x] = x[threadIdx.x] + 1;
}"""


@converter("picky", reference=lambda x: x + 1)
def picky(net, x):
    net.check(x < 10, "a value is 10 or more")
    return x + 1


@converter("summed", reference=lambda x: x @ np.ones((64, 64), x.dtype), numerics="heavy")
def summed(net, x):
    return x @ np.ones((64, 64))


def launches(call, x):
    return [Launch("picky", [1], [32], [x, call.outputs["Out"][0], np.int32(x.shape[0]), call.status])]


class Plugin:
    @hookimpl
    def trtx_converters(self):
        return [picky, summed]

    @hookimpl
    def trtx_kernels(self):
        return [Kernel("picky", SOURCE, lambda x: x, launches, checks=["a value is 10 or more"])]


@pytest.fixture(params=["never", "always"])
def model(request):
    ops = [Op("picky", {"X": "x"}, {"Out": "t"}), Op("picky", {"X": "t"}, {"Out": "y"})]
    graph, registry = Graph({"x": TensorType("float32", [-1])}, ops, ["y"]), Registry({"picky": Plugin()})
    with trtx.compile(graph, shapes={"x": ([0], [2], [32])}, kernels=request.param, registry=registry) as compiled:
        yield compiled


def test_a_failed_check_names_its_op_and_the_next_call_is_clean(model):
    for _ in range(3):
        for largest, blamed in [(10, "t"), (9, "y")]:
            with pytest.raises(TrtxError, match=rf"picky \({blamed}\): a value is 10 or more"):
                model.run({"x": np.float32([0, largest])})
            assert model.run({"x": np.float32([])})["y"].tolist() == []
            assert model.run({"x": np.float32([0, 8])})["y"].tolist() == [2, 10]


@pytest.mark.parametrize(("type_", "attrs"), [("flip", {"axis": [0]}), ("tile", {"repeat_times": [2, 3]})])
def test_an_engine_runs_on_with_rows_after_a_call_that_selected_none(type_, attrs):
    ops = [
        Op("where_index", {"Condition": "mask"}, {"Out": "places"}),
        Op("gather", {"X": "x", "Index": "places"}, {"Out": "rows"}),
        Op(type_, {"X": "rows"}, {"Out": "y"}, attrs),
        Op("reduce_sum", {"X": "y"}, {"Out": "total"}, {"reduce_all": True}),
    ]
    graph = Graph({"x": TensorType("float32", [9, 128]), "mask": TensorType(bool, [9])}, ops, ["y", "total"])
    with trtx.compile(graph, fallback="error") as model:
        for count in (3, 0, 9, 0, 0, 1):
            inputs = {"x": np.arange(9 * 128, dtype=np.float32).reshape(9, -1), "mask": np.arange(9) < count}
            for name, right in trtx.reference(graph, inputs).items():
                np.testing.assert_array_equal(model.run(inputs)[name], right, strict=True)


def test_a_call_that_does_not_wait_keeps_its_fault_and_its_inputs(model):
    torch = pytest.importorskip("torch")
    good, bad, stream = torch.zeros(2).cuda(), torch.full((2,), 10.0).cuda(), torch.cuda.current_stream()
    for _ in range(4):
        model.run({"x": good}, stream=stream)
    torch.cuda._sleep(2_000_000_000)
    result = model.run({"x": bad}, stream=stream)["y"]
    for _ in range(100):
        model.run({"x": good}, stream=stream)
    with pytest.raises(TrtxError, match=r"An earlier call.*picky \(t\)"):
        model.run({"x": good})
    with pytest.raises(TrtxError, match="An earlier call"):
        result.numpy()
    with pytest.raises(TrtxError, match=r"^picky \(t\)"):
        model.run({"x": bad}, out={"y": bad}, stream=stream)
    assert model.run({"x": good}, out={"y": good}, stream=stream)["y"].tolist() == [2, 2]
    assert bad.tolist() == [10, 10]


def test_after_an_overflow_the_calls_on_a_stream_are_answered_in_fp32():
    torch = pytest.importorskip("torch")
    graph = Graph({"x": TensorType("float32", [64, 64])}, [Op("summed", {"X": "x"}, {"Out": "y"})], ["y"])
    quiet, loud, stream = torch.ones(64, 64).cuda(), torch.full((64, 64), 2.0**20).cuda(), torch.cuda.current_stream()
    with trtx.compile(graph, precision="fp16", registry=Registry({"picky": Plugin()})) as model:
        before, wrong = (model.run({"x": x}, stream=stream)["y"] for x in (quiet, loud))
        torch.cuda.synchronize()
        with pytest.raises(TrtxError, match=r"An earlier call.*summed \(y\)"):
            model.run({"x": loud}, stream=stream)
        with pytest.warns(trtx.OverflowWarning):
            results = [model.run({"x": x}, stream=stream)["y"] for x in (loud, quiet, loud)]
        results += [before, model.run({"x": loud})["y"]]
        assert [np.unique(one.numpy()).tolist() for one in results] == [[2**26], [64], [2**26], [64], [2**26]]
        with pytest.raises(TrtxError, match="An earlier call"):
            wrong.numpy()
