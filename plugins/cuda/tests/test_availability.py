"""What is said about a machine that lacks something, with a pretended driver."""

import sys
from types import SimpleNamespace

import pytest

from trtx import TrtxError
from trtx.ext import open_device
from trtx_cuda import availability


@pytest.fixture
def machine(monkeypatch):
    def pretend(cuda=13000, capability=(8, 6), status=0, bindings="13.0.1", rtx="1.6.1", missing="none"):
        def writing(value):
            return lambda pointer, *arguments: setattr(pointer.contents, "value", value(*arguments))

        driver = SimpleNamespace(
            cuInit=lambda flags: status,
            cuDeviceGetCount=writing(lambda: 1),
            cuDriverGetVersion=writing(lambda: cuda),
            cuDeviceGet=writing(lambda index: index),
            cuDeviceGetAttribute=writing(lambda attribute, device: capability[attribute - 75]),
        )
        monkeypatch.setattr(availability, "_driver", lambda: driver)
        monkeypatch.setattr(availability, "is_rtx", lambda: True)
        monkeypatch.setattr(availability, "trt", SimpleNamespace(__version__=rtx))
        for name in ("pycuda.driver", "cuda.bindings", "cuda.bindings.driver", "cuda.core"):
            monkeypatch.setitem(sys.modules, name, None if name == missing else SimpleNamespace(__version__=bindings))

    return pretend


@pytest.mark.parametrize(
    ("has", "words"),
    [
        ({"cuda": 12040}, "runs CUDA 12.4, and trtx needs CUDA 13, driver 580 or newer"),
        ({"capability": (7, 0)}, "it is sm_70, and trtx needs .* Turing"),
        ({"status": 803}, "driver cannot start .CUDA error 803"),
        ({"status": 100}, "No NVIDIA GPU"),
        ({"bindings": "12.9.2"}, "cuda-bindings 12.9.2 is for an older CUDA"),
        ({"capability": (7, 5), "missing": "pycuda.driver"}, "pycuda.driver cannot be imported"),
        ({"capability": (9, 0), "rtx": "1.7.1"}, "Hopper"),
    ],
)
def test_opening_and_the_doctor_name_the_same_lack(machine, has, words):
    machine(**has)
    with pytest.raises(TrtxError, match=words) as raised:
        open_device("cuda")
    (lack,) = (finding for finding in availability.diagnose() if finding.remedy)
    assert str(raised.value).startswith(lack.text)
    assert ("cuda-core" in lack.remedy) == (lack.subject == "CUDA")


def test_only_the_doctor_asks_for_cuda_core(machine, monkeypatch):
    machine(missing="cuda.core")
    monkeypatch.setitem(sys.modules, "trtx_cuda.device", SimpleNamespace(CudaDevice=lambda index: f"GPU {index}"))
    assert availability.open_gpu(0) == "GPU 0"
    (lack,) = (finding for finding in availability.diagnose() if finding.remedy)
    assert "cuda.core cannot be imported" in lack.text
