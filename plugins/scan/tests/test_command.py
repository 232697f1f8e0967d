"""`trtx scan` as a user runs it, with a package of toy ops installed."""

import json
import os
import subprocess
import sys

import pytest

from trtx.ext import read_cases

TOYS = """
import os
from trtx import Unsupported, converter, hookimpl

def toy(op, convert, examples=lambda draw: {"x": draw.tensor(draw.shape(0, 2))}):
    return converter(op, reference=lambda x: -x, examples=examples)(convert)

@hookimpl
def trtx_converters():
    return [
        toy("right", lambda net, x: -x),
        toy("../wrong", lambda net, x: x if x.ndim == 2 else -x),
        toy("crashes", lambda net, x: os.abort()),
        toy("misdescribed", lambda net, x: -x, lambda draw: {"x": draw.tensor([1]), "axsi": 1}),
        converter("unknown", reference=lambda x, *, mode: x)(lambda net, x: x),
    ]
"""


@pytest.fixture
def trtx(tmp_path, monkeypatch):
    info = tmp_path / "site" / "toys-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toys\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[trtx]\ntoys = toys\n")
    (info.parent / "toys.py").write_text(TOYS)
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    monkeypatch.chdir(tmp_path)
    return lambda *words: subprocess.run([sys.executable, "-m", "trtx", *words], capture_output=True, text=True)


def test_failures_are_written_and_repeat_in_trtx_run(trtx, tmp_path):
    done = trtx("scan", "crashes", "right", "../wrong", "unknown", "-j2", "--examples=20", "--out=a b", "--json=s.json")
    assert done.returncode == 1, done.stderr
    report = json.loads((tmp_path / "s.json").read_text())
    assert report["summary"] == {"passed": 1, "failed": 2, "error": 0, "not_scanned": 1}
    crashes, right, wrong, _ = report["results"]
    assert right["examples"] == 20
    assert "crashed with signal 6" in crashes["message"]
    assert f"trtx run '{wrong['file']}' --device simulator" in done.stdout
    assert read_cases(wrong["file"])[0].inputs["x"].shape == (1, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"site", "a b", "s.json"}

    assert trtx("run", "a b", "--json=r.json").returncode == 1
    again = json.loads((tmp_path / "r.json").read_text())["results"]
    assert {row["case"]: row["message"] for row in again} == {row["op"]: row["message"] for row in (crashes, wrong)}


def test_seconds_end_a_scan_that_has_no_count(trtx, tmp_path):
    done = trtx("scan", "right", "--seconds=0.2", "--precision=FP16")
    assert done.returncode == 0, done.stderr
    assert "1 passed on simulator" in done.stdout
    assert not (tmp_path / "scan-failures").exists()


def test_all_programs_can_be_written(trtx):
    assert trtx("scan", "right", "--examples=6", "--seed=3", "--write-all=all").returncode == 0
    assert "6 passed" in trtx("run", "all/right-seed3.toml").stdout


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["rigth"], "Did you mean 'right'"),
        (["misdescribed"], "attribute axsi"),
        (["unknown"], "Nothing was scanned"),
        (["right", "--kernels=some"], "auto, never, always"),
        (["right", "--out=site/toys.py/x"], "is a file"),
        (["right", "--json=site/toys.py"], "exists and is not a report"),
        (["right", "--json=new/"], "it is a folder"),
    ],
)
def test_bad_input_has_status_2(trtx, words, text):
    done = trtx("scan", *words)
    assert done.returncode == 2
    assert text in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
