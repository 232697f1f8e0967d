"""Whatever a case file or its data holds, the outcome is a result or a trtx error."""

import copy
import io

import numpy as np
import pytest
import tomli
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trtx import Case, TrtxError
from trtx._records.case import Input
from trtx.ext import make_cases, prepare, read_cases
from trtx.tooling import read_npz

fuzz = settings(
    max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

TEXT = b"""
[[case]]
name = "fuzzed"
ops = [{ type = "any", inputs = { X = ["x", "w"] }, outputs = { Out = "y" }, attrs = { axis = "$m.axis" } }]
outputs = ["y"]
inputs.x = { shape = [-1, 2], min = [1, 2], opt = [2, 2], max = [3, 2], run = [[1, 2]], range = [0, 1] }
inputs.n = { shape = [2], dtype = "int32", range = [0, 5] }
weights.w = { shape = [2], value = [1, 2] }
tolerance.fp16 = { atol = 1e-3 }
expect = { engines = 1, outputs.y = [1, 2] }
matrix.m = [{ axis = 0 }, { axis = 1 }]
"""
KEYS = st.sampled_from([*Case.model_fields, *Input.model_fields, "matrix", "x", "", "fp32"])
WORDS = st.sampled_from(
    ["$m", "$m.axis.x", "x", "y", "bool", "uint8", "bfloat16", "int64", "1x2", "\0", "~none/x", "."]
)
NUMBERS = st.integers(-2, 4) | st.sampled_from([2**31 - 1, 2**63, -(2**64), 10**400]) | st.floats()
VALUES = st.recursive(
    NUMBERS | WORDS | st.booleans() | st.text(max_size=4) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
EDITS = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3)


@pytest.fixture(autouse=True)
def _small_tensors(monkeypatch):
    monkeypatch.setenv("TRTX_MAX_TENSOR_BYTES", "100000")


def survives(function):
    try:
        function()
    except TrtxError as error:
        return bool(str(error))
    return True


def edited(data, edits):
    for place, length, new in edits:
        place %= len(data)
        data = data[:place] + new + data[place + length :]
    return data


def holders(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from holders(item)


TABLE = tomli.loads(TEXT.decode())["case"][0]


def test_the_unchanged_case_is_valid():
    assert [len(prepare(case).feeds) for case in make_cases(TABLE)] == [1, 1]


@fuzz
@given(st.data())
def test_any_value_under_any_key(tmp_path, data):
    table = copy.deepcopy(TABLE)
    for _ in range(data.draw(st.integers(1, 2))):
        holder = data.draw(st.sampled_from([holder for holder in holders(table) if holder]))
        key = data.draw(st.sampled_from(list(holder)) | KEYS if isinstance(holder, dict) else st.sampled_from([0, -1]))
        holder[key] = data.draw(VALUES)
        if data.draw(st.integers(0, 4)) == 4:
            del holder[key]
    assert survives(lambda: [prepare(case, "fp16") for case in make_cases(table, folder=tmp_path)])


@fuzz
@given(EDITS)
def test_damaged_text(tmp_path, edits):
    (tmp_path / "case.toml").write_bytes(edited(TEXT, edits))
    assert survives(lambda: [prepare(case) for case in read_cases(tmp_path / "case.toml")])


@fuzz
@given(EDITS, st.sampled_from([np.savez, np.savez_compressed]))
def test_damaged_archives(tmp_path, edits, save):
    save(archive := io.BytesIO(), x=np.arange(6.0).reshape(2, 3))
    overwritten = [(place, len(new), new) for place, _, new in edits]
    (tmp_path / "data.npz").write_bytes(edited(archive.getvalue(), overwritten))
    assert survives(lambda: read_npz(tmp_path / "data.npz"))
