import importlib
from unittest.mock import MagicMock

import pytest


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("failing", [None, "cuGraphInstantiate", "cuGraphUpload"])
def test_work_whose_graph_finds_no_memory_goes_without_one(failing):
    module = importlib.import_module("trtx_cuda.capture")
    status, module.bindings = module.bindings.CUresult, MagicMock()
    module.CapturedGraph.__del__ = lambda _: None
    for name in ("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiate", "cuGraphUpload"):
        result = status.CUDA_ERROR_OUT_OF_MEMORY if name == failing else status.CUDA_SUCCESS
        getattr(module.bindings, name).return_value = result, "handle"
    assert (module.capture(MagicMock(), lambda: None) is None) == bool(failing)
