"""The device's own code over a pretended driver and TensorRT runtime, in which every engine computes relu."""

import ctypes
import importlib
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from trtx.ext import installed

SHAPE_BYTES = 50 << 20


class Driver:
    """Device memory in host arrays. An address that was freed is a KeyError."""

    Error = MemoryError = type("Error", (Exception,), {})
    init = Device = Context = Stream = device_attribute = MagicMock()

    def __init__(self):
        self.memory = {}

    def mem_alloc(self, nbytes):
        block = np.zeros(nbytes, np.uint8)
        address = block.ctypes.data
        self.memory[address] = block
        return MagicMock(__int__=lambda _: address, free=lambda: self.memory.pop(address))

    def pagelocked_empty(self, nbytes, dtype):
        return SimpleNamespace(base=MagicMock(), ctypes=np.zeros(nbytes, dtype).ctypes)

    def memcpy_htod_async(self, address, source, stream):
        self.memory[address][: source.size] = source

    def memcpy_dtoh_async(self, target, address, stream):
        ctypes.memmove(target.ctypes.data, self.memory[address].ctypes.data, target.nbytes)


class Context:
    """Keeps host memory for every shape that it has run, as one of TensorRT-RTX does."""

    def __init__(self, machine):
        self.machine, self.addresses, self.met = machine, {}, set()
        self.set_tensor_address = self.addresses.__setitem__
        machine.contexts += 1

    def set_input_shape(self, name, shape):
        self.shape = shape

    def get_tensor_shape(self, name):
        return self.shape

    def execute_async_v3(self, stream):
        self.machine.rss += SHAPE_BYTES * (self.shape not in self.met)
        self.met.add(self.shape)
        x, y = (self.machine.driver.memory[at].view("float32")[: self.shape[0]] for at in self.addresses.values())
        np.maximum(x, 0, out=y)
        return True


def forget_package():
    names = [name for name in sys.modules if name.partition(".")[0] == "trtx_cuda"]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture
def machine(monkeypatch):
    """`load` puts a program on it, and `config` is what every engine gives as its runtime configuration."""
    pytest.importorskip("cuda.bindings")
    machine = SimpleNamespace(driver=Driver(), config=MagicMock(), contexts=0, rss=0)
    machine.config.create_runtime_cache.return_value.serialize.return_value = b"kernels"
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=machine.driver))
    monkeypatch.setitem(sys.modules, "pycuda.driver", machine.driver)
    monkeypatch.setattr("psutil.Process", lambda: SimpleNamespace(memory_info=lambda: machine))
    installed()  # so that the registry keeps the real package
    real = forget_package()
    try:
        device, engine, session, stage = (
            importlib.import_module(f"trtx_cuda.{name}") for name in ("device", "engine", "session", "stage")
        )
        engine.trt, engine.is_rtx, session.Stream, stage.capture = MagicMock(), lambda: True, MagicMock, lambda *_: None
        engine.trt.Runtime().deserialize_cuda_engine.return_value = SimpleNamespace(
            create_runtime_config=lambda: machine.config,
            create_execution_context=lambda _: Context(machine),
            get_device_memory_size_for_profile_v2=lambda _: 0,
        )
        machine.load = device.CudaDevice(0).load
        yield machine
    finally:
        forget_package()
        sys.modules.update(real)
