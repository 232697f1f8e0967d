"""The GPU device. PyCUDA is imported only when one is opened."""

from trtx import hookimpl
from trtx.ext import Device, DeviceKind
from trtx_cuda import forking
from trtx_cuda.availability import count_gpus, diagnose, open_gpu


def _open(index: int) -> Device:
    forking.refuse_child()  # first, since the driver tells a child that there is no GPU
    return open_gpu(index)


@hookimpl
def trtx_devices() -> list[DeviceKind]:
    return [DeviceKind("cuda", _open, count=count_gpus, diagnose=diagnose)]
