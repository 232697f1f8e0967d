"""Whether a GPU can be used, and what mends it if not."""

import ctypes
import importlib

from trtx import TrtxError, trt
from trtx.ext import Device, Finding, is_rtx, tensorrt_version

_INSTALL = 'pip install pycuda "cuda-bindings==13.*" cuda-core "nvidia-cuda-nvrtc==13.*" "nvidia-cuda-runtime==13.*"'
_SIMULATE = "To work without one, pass --device simulator or set TRTX_DEVICE=simulator."
_NEEDS = "CUDA 13, driver 580 or newer, and a Turing GPU (sm_75) or newer"
_CUDA, _TURING, _HOPPER = 13, (7, 5), (9, 0)
_NO_DEVICE = 100
_CAPABILITY_ATTRIBUTES = (75, 76)


def _driver() -> ctypes.CDLL | None:
    """The driver itself is asked, so that a missing GPU is not mistaken for a missing PyCUDA."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _ask(function: str, *arguments: int) -> int:
    """The number that a function of the driver writes, or 0 if it fails."""
    driver, answer = _driver(), ctypes.c_int()
    return 0 if not driver or getattr(driver, function)(ctypes.pointer(answer), *arguments) else answer.value


def count_gpus() -> int:
    driver = _driver()
    return 0 if not driver or driver.cuInit(0) else _ask("cuDeviceGetCount")


def _driver_cuda() -> tuple[int, int]:
    major, rest = divmod(_ask("cuDriverGetVersion"), 1000)
    return major, rest // 10


def _machine_lack() -> Finding | None:
    driver = _driver()
    if driver and (status := driver.cuInit(0)) not in (0, _NO_DEVICE):
        return Finding("driver", f"NVIDIA's driver cannot start (CUDA error {status})", "nvidia-smi  # must list a GPU")
    if not count_gpus():
        return Finding("GPU", "No NVIDIA GPU was found", "nvidia-smi  # must list a GPU; else install NVIDIA's driver")
    if _driver_cuda()[0] < _CUDA:
        text = "NVIDIA's driver is too old: it runs CUDA {}.{}, and trtx needs {}".format(*_driver_cuda(), _NEEDS)
        return Finding("driver", text, "install NVIDIA's driver 580 or newer")
    return None


def _gpu_lack(index: int) -> Finding | None:
    major, minor = (_ask("cuDeviceGetAttribute", one, _ask("cuDeviceGet", index)) for one in _CAPABILITY_ATTRIBUTES)
    if (major, minor) < _TURING:
        text = f"GPU {index} is too old: it is sm_{major}{minor}, and trtx needs {_NEEDS}"
        return Finding("GPU", text, "use a newer GPU")
    if (major, minor) == _HOPPER and is_rtx() and tuple(map(int, trt.__version__.split(".")[:2])) >= (1, 7):
        text = f"GPU {index} is a Hopper, which TensorRT-RTX refuses from 1.7 on"
        return Finding("TensorRT", text, 'pip install tensorrt  # or "tensorrt-rtx<1.7"')
    return None


def _package_lack(*further: str) -> Finding | None:
    for module in ("pycuda.driver", "cuda.bindings.driver", *further):
        try:
            importlib.import_module(module)
        except ImportError as error:
            return Finding("CUDA", f"There is a GPU, but {module} cannot be imported ({error})", _INSTALL)
    version = importlib.import_module("cuda.bindings").__version__
    if int(version.split(".")[0]) < _CUDA:
        return Finding("CUDA", f"cuda-bindings {version} is for an older CUDA, and trtx needs {_NEEDS}", _INSTALL)
    return None


def open_gpu(index: int) -> Device:
    if lack := _machine_lack():
        raise TrtxError(f"{lack.text}. {_SIMULATE}")
    if index >= count_gpus():
        raise TrtxError(f"There is no GPU {index}: {count_gpus()} are visible, counted from 0.")
    if lack := _gpu_lack(index) or _package_lack():
        raise TrtxError(f"{lack.text}. To mend it: {lack.remedy}")
    tensorrt_version()
    from trtx_cuda.device import CudaDevice

    return CudaDevice(index)


def diagnose() -> list[Finding]:
    findings = [Finding("needs", _NEEDS)]
    if lack := _machine_lack():
        return [*findings, lack]
    findings.append(Finding("driver", "runs CUDA {}.{}".format(*_driver_cuda())))
    lacks = {index: _gpu_lack(index) for index in range(count_gpus())}
    findings += filter(None, lacks.values())
    if lack := _package_lack("cuda.core"):  # which is slow to import, and which only DLPack needs
        return [*findings, lack]
    if not (usable := [index for index, lack in lacks.items() if not lack]):
        return findings
    from trtx_cuda.driver import gpu
    from trtx_cuda.nvrtc import compile_source

    findings += [Finding(f"GPU {index}", gpu(index).description) for index in usable]
    try:
        compile_source("", (), gpu(usable[0]).capability)
    except TrtxError as error:
        return [*findings, Finding("CUDA", str(error), _INSTALL)]
    return [*findings, Finding("NVRTC", "compiles kernels")]
