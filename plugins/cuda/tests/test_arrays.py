"""What is taken as an array on the GPU, and how results are handed on."""

import ctypes
import sys

import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import BFLOAT16

CPU, GPU = (1, 0), (2, 0)
needs_versions = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1 in NumPy")


@pytest.fixture
def by_dlpack(machine):
    """Offers a NumPy view of the pretended GPU's memory as a tensor on a GPU."""

    class Tensor:
        def __init__(self, values, device=GPU, offset=0):
            self.values, self.device, self.offset = values, device, offset

        def __dlpack_device__(self):
            return self.device

        def __dlpack__(self, stream, max_version):
            self.stream, capsule = stream, self.values.__dlpack__(max_version=max_version)
            tensor = machine.dltensor(capsule, b"dltensor_versioned") + 32
            ctypes.c_int32.from_address(tensor + 8).value = self.device[0]
            ctypes.c_uint64.from_address(tensor + 40).value = self.offset
            return capsule

    return Tensor


@needs_versions
def test_dlpack_is_taken_with_its_offset_and_told_the_stream(machine, by_dlpack):
    memory, stream = machine.array([1, 2, 3]), machine.stream()
    x = by_dlpack(memory.values[:2], offset=4)
    assert machine.load()(x=x, stream=stream)["y"].numpy().tolist() == [3, 4]
    assert x.stream == stream.handle


@needs_versions
def test_a_strided_tensor_and_one_on_another_gpu_are_refused(machine, by_dlpack):
    run, memory = machine.load(), machine.array([1, 2, 3])
    for x in (by_dlpack(memory.values[::2]), machine.array([1, 2], strides=(8,))):
        with pytest.raises(TrtxError, match="contiguous"):
            run(x=x)
    with pytest.raises(TrtxError, match="cuda:1"):
        run(x=by_dlpack(memory.values, device=(2, 1)))


@pytest.mark.parametrize("flag", ["interface", pytest.param("DLPack", marks=needs_versions)])
@pytest.mark.parametrize("with_dlpack", [False, pytest.param(True, marks=needs_versions)])
def test_a_read_only_array_is_read_but_never_written(machine, by_dlpack, flag, with_dlpack):
    run, memory = machine.load(), machine.array([1, 2])
    array = by_dlpack(memory.values) if with_dlpack or flag == "DLPack" else memory
    if flag == "DLPack":
        memory.values.flags.writeable = False
    else:
        array.__cuda_array_interface__ = memory.__cuda_array_interface__ | {"data": (memory.block, True)}
    with pytest.raises(TrtxError, match=r"out\['y'\] is read-only"):
        run(x=[5, 6], out={"y": array})
    assert not machine.driver.calls["enqueue"]
    assert run(x=array)["y"].numpy().tolist() == [2, 3]


def test_a_mask_is_refused(machine):
    run, masked = machine.load(), machine.array([1], mask=machine.array([0]))
    for options in ({"x": masked}, {"x": [1], "out": {"y": masked}}):
        with pytest.raises(TrtxError, match="mask"):
            run(**options)


def test_no_array_of_out_is_written_if_one_does_not_fit(machine):
    out = {"y": np.zeros(2, "f"), "z": np.zeros(3, "f")}
    with pytest.raises(TrtxError, match="Output 'z' is float32 2"):
        machine.load("y z = engine x", outputs="y z")(x=[1, 2], out=out)
    assert not out["y"].any()


def test_an_input_that_is_an_output_is_not_lost_to_out(machine):
    x = machine.array([1, 2])
    results = machine.load(outputs="y x")(x=x, out={"y": x})
    assert (results["x"].numpy().tolist(), x.values.tolist()) == ([1, 2], [2, 3])


def test_dlpack_gives_a_copy_to_the_cpu_and_refuses_what_it_cannot_give(machine):
    result = machine.load()(x=machine.array([1, 2]), stream=machine.stream())["y"]

    class OnHost:
        def __dlpack__(self, **_):
            return result.__dlpack__(dl_device=CPU)

    assert np.from_dlpack(OnHost()).tolist() == [2, 3]
    assert np.from_dlpack(OnHost()).ctypes.data != result.address
    for options in ({"dl_device": CPU, "copy": False}, {"dl_device": (2, 1)}, {"copy": True}):
        with pytest.raises(BufferError):
            result.__dlpack__(**options)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), BFLOAT16])
def test_dlpack_describes_a_result_where_it_lies(machine, dtype):
    from cuda.core.utils import StridedMemoryView

    result = machine.load()(x=machine.array([1, 2]))["y"]
    result.dtype = dtype
    view = StridedMemoryView.from_dlpack(result, 1)
    assert (view.ptr, view.shape, view.dtype) == (result.address, (2,), dtype)
    capsule = result.__dlpack__(dl_device=GPU, copy=False, max_version=(1, 0))
    assert tuple((ctypes.c_int32 * 2).from_address(machine.dltensor(capsule) + 8)) == GPU


def test_dlpack_without_cuda_core_says_what_to_install(machine, by_dlpack, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core.utils", None)
    with pytest.raises(TrtxError, match="pip install -U cuda-core"):
        machine.load()(x=by_dlpack(np.float32([1])))
