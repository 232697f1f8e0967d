"""The cases and real models beside the checkout, as they are."""

from trtx.ext import read_cases
from trtx.tooling import shipped_cases


def test_shared_cases_pass(shared, simulate):
    simulate(read_cases(shared / "cases"))


def test_shared_models_pass(shared, simulate):
    assert all(result.status == "passed" for result in simulate(read_cases(shared / "models/cases.toml")))


def test_our_cases_cover_the_shared_ones(shared):
    assert {case.label for case in read_cases(shared / "cases")} <= {case.label for case in shipped_cases()}
