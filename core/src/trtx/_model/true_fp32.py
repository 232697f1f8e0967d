"""Proves that a device multiplies in true fp32.

Other code in the process may have used TensorRT-RTX first, and settled it on TF32. Only a product can tell.
"""

from contextlib import closing

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.types import FLOAT32
from trtx._net import tf32
from trtx._net.net import Net
from trtx._net.network import Network
from trtx._net.tensorrt import is_rtx, trt
from trtx._plugins.registry import Registry
from trtx._program.builder import build
from trtx._program.device import Device, HasTensorCores
from trtx._program.program import EngineStep, Program
from trtx._program.settings import Range, Settings
from trtx._store.cache import KernelShelf

_SHAPE = (64, 64)
_BEYOND_TF32 = 1 + 2**-13
_proven: set[str] = set()


def require_true_fp32(device: Device, registry: Registry) -> None:
    if not isinstance(device, HasTensorCores) or not is_rtx() or device.name in _proven:
        return
    with device.activate():
        program = build(_product(), Settings("fp32", ()), portable=False)
    nowhere = KernelShelf(None, {})  # a stored kernel would tell of the process that compiled it
    with closing(device.load(program, registry, nowhere)) as executable:
        y = executable.run({"x": np.full(_SHAPE, _BEYOND_TF32, FLOAT32)}, 0, stream=None, out={})["y"]
    if (y == _SHAPE[1]).any():
        raise TrtxError(
            "fp32 would run in TF32, because other code in this process used TensorRT before trtx did. "
            f"Set {tf32.VARIABLE}=0 before the process starts, or compile the model first."
        )
    _proven.add(device.name)


def widest_precision(device: Device, registry: Registry) -> str:
    """fp32, or tf32 in a process that has settled on it. Both have the same range."""
    try:
        tf32.claim("fp32", simulated=device.simulated)
        require_true_fp32(device, registry)
    except TrtxError:
        return "tf32"
    return "fp32"


def _product() -> Program:
    net = Net(Network())
    x = net.tensor(net.raw.add_input("x", trt.float32, _SHAPE))
    y = (x @ np.ones(_SHAPE)).raw
    y.name = "y"
    net.raw.mark_output(y)
    step = EngineStep(("x",), ("y",), ({"x": Range(_SHAPE, _SHAPE, _SHAPE)},), (), {}, (), network=net.network)
    return Program(("x",), ("y",), (step,), {}, {"x": FLOAT32, "y": FLOAT32})
