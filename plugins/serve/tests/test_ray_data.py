"""The example in examples/ray-data."""

import sys
from pathlib import Path

import numpy as np
import pytest

import trtx

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[3] / "examples" / "ray-data" / "classify.py"


def test_the_example_classifies_each_row(new_server, shared, tmp_path):
    import pyarrow
    import pyarrow.parquet

    folder = shared / "models" / "pplcnet_textline_ori"
    with np.load(folder / "inputs.npz") as inputs:
        lines = np.concatenate([inputs["x"], inputs["x"][..., ::-1, ::-1]])
    lines = np.ascontiguousarray(np.resize(lines, (11, *lines.shape[1:])))
    table = pyarrow.table({"number": range(len(lines)), "x": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(lines)})
    pyarrow.parquet.write_table(table, source := tmp_path / "lines.parquet")
    with trtx.compile(folder, device="simulator") as model:
        model.save(file := tmp_path / "model.trtx")

    job = new_server()
    (job.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    job.environment.update(RAY_ADDRESS="local", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    job.start(sys.executable, EXAMPLE, file, source, tmp_path / "labels")
    assert job.process.wait(300) == 0, job.log
    found = pyarrow.parquet.read_table(tmp_path / "labels").sort_by("number").to_pydict()
    (scores,) = trtx.reference(trtx.load(folder), {"x": lines}).values()
    assert found["label"] == scores.argmax(1).tolist()
    assert set(found["label"]) == {0, 1}
    assert found["score"] == pytest.approx(scores.max(1), abs=1e-4)
