"""Every case in the repository, on the simulator."""

from pathlib import Path

import pytest

from trtx.ext import read_cases, tensorrt_version
from trtx.tooling import case_files, shipped_cases

ROOT = Path(__file__).parent.parent
FOLDERS = [ROOT / "cases", *sorted(ROOT.glob("converters/*/src")), *sorted(ROOT.glob("plugins/*/src"))]
FILES = [file for folder in FOLDERS for file in case_files(folder)]


@pytest.mark.parametrize("file", FILES, ids=[file.relative_to(ROOT).as_posix() for file in FILES])
def test_cases_pass(file, simulate):
    casts_int8 = not tensorrt_version().startswith("tensorrt_rtx 1.4.")
    simulate([case for case in read_cases(file) if casts_int8 or "int8-input" not in case.tags])


def test_every_case_is_offered_by_a_package():
    here = {(file.name, case.label) for file in FILES for case in read_cases(file)}
    assert here <= {(case.origin.file.name, case.label) for case in shipped_cases() if case.origin.file}
