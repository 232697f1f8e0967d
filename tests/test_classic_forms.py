"""For images of varying sizes, only classic TensorRT gets its own pooling, pointwise and transposed layers."""

from pathlib import Path

import pytest

from trtx.ext import read_cases, run_trial, trials_of
from trtx.tooling import case_files

CONVERTERS = Path(__file__).parent.parent / "converters"


@pytest.mark.parametrize(
    ("package", "module", "op"), [("conv", "any_shape", "conv"), ("image", "_pool_layers", "pool")]
)
def test_those_layers_pass_the_dynamic_cases(monkeypatch, package, module, op):
    monkeypatch.setattr(f"trtx_{package}.{module}.is_rtx", lambda: False)  # so not in workers, which would miss this
    cases = [case for file in case_files(CONVERTERS / package / "src") for case in read_cases(file) if op in case.name]
    results = [run_trial(trial, device="simulator") for trial in trials_of(cases) if trial.shapes == "dynamic"]
    assert results
    assert [f"{result.id}: {result.message}" for result in results if result.status != "passed"] == []
