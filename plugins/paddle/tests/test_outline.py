"""`trtx inspect` and `trtx new --from` on models that will not work yet."""

import importlib
import json
import sys

import numpy as np
import pytest

import trtx
from trtx._cases.files import read_cases
from trtx.ext import Registry
from trtx.tooling import read_outline

pytest.importorskip("trtx_deploy")
pytest.importorskip("trtx_scaffold")


@pytest.fixture
def in_json(json_model, tmp_path):
    model = json_model()
    x = model.op("data", name="x")
    both = model.op("0.combine", x, x)
    model.ops[-1]["O"][0]["TT"] = {"#": "0.t_vec", "D": []}
    _, second, _ = model.op("frob", both, 0, model.full(2.5), results=3, **{"lambda": float("inf")})
    (tmp_path / "in_json").mkdir()
    (tmp_path / "in_json/inference.json").write_bytes(model.fetch(second).graph)
    return tmp_path / "in_json"


@pytest.fixture
def in_protobuf(classic, tmp_path):
    model = classic({"x": [-1, 3]}).variable("a", [-1, 3])
    model.op('odd"""\nop', {"ROIs": "x", "Axis": "x"}, {"Out": "a", "XShape": "unread"}, axis=1, mode="n")
    model.op('odd"""\nop', {"ROIs": "a"}, {"Out": "y"}, axis=2)
    return model.fetch("y").save(tmp_path / "in_protobuf")


def test_a_graph_needs_no_weights(affine, command, tmp_path):
    affine.save(tmp_path / "model", params=None)
    shown = command("inspect model").out
    assert all(text in shown for text in ("not in the folder", "y  float32[1, 2]", "1 engine", "Every op is supported"))
    assert "weights of model/model.pdmodel are missing" in command("build model -o m.trtx", status=2).err
    assert "weights" not in command("inspect model --precision fp61", status=2).err
    assert "supported already" in command("new --from model", status=2).err


def test_the_outline_is_of_the_graph_that_a_build_would_get(affine, tmp_path):
    class Plugin:
        @trtx.hookimpl(wrapper=True)
        def trtx_load(self):
            return (yield).with_outputs(["product"])

    assert read_outline(affine.save(tmp_path), Registry({"cutting": Plugin()})).graph.outputs == ("product",)


def test_a_json_op_is_shown_with_its_operands(in_json, command):
    lines = [" ".join(line.split()) for line in command("inspect in_json", status=2).out.splitlines()]
    assert lines[lines.index("frob: 1 time. The first is frob (frob.4)") + 1 :] == [
        "JSON operand 0 (X) a list: float32[-1, 3]; float32[-1, 3]",
        "JSON operand 1 (Operand1) left out",
        "JSON operand 2 (Operand2) float32[1], the constant [2.5]",
        "JSON result 0 (Out) float32[-1, 3]",
        "JSON result 1 (Result1) float32[-1, 3]",
        "JSON result 2 (Result2) float32[-1, 3]",
        "attribute lambda 'Infinity'",
    ]


def test_everything_is_listed_at_once(json_model, command, tmp_path):
    model = json_model()
    x = model.op("data", name="x")
    chosen = model.op("if", model.op("data", name="c", shape=[1], element="bool"))
    for kind, attrs in (("frob", {"level": 1}), ("relu", {"tilt": 2})):
        with model.region():
            model.op("2.yield", model.op(kind, x, **attrs), results=0)
    random = model.op("rrelu", model.op("frob", chosen, level=2), is_test=False)
    (tmp_path / "model.json").write_bytes(model.fetch(model.op("dot", random, x, twist=3)).graph)
    report = json.loads(command("inspect model.json --json", status=2).out)
    (frob,) = report["missing"]
    assert (len(frob["ops"]), frob["within"], frob["attributes"]) == (2, ["if (if.3)"], {"level": [1, 2]})
    problems = {row["type"]: row["problem"] for row in report["invalid"]}
    assert list(problems) == ["relu", "rrelu", "dot"]
    assert all(word in problems[op] for op, word in (("relu", "tilt"), ("rrelu", "is_test"), ("dot", "twist")))


def test_an_unknown_attribute_is_blamed_and_not_its_op(classic, command, tmp_path):
    classic({"x": [2]}).op("relu", {"X": "x"}, {"Out": "y"}, tilt=2).fetch("y").save(tmp_path)
    error = command("inspect .", status=2).err
    assert "attribute tilt = 2" in error
    assert "No installed package" not in error


def test_what_is_missing_is_listed_though_the_shapes_are_wrong(classic, command, tmp_path):
    model = classic({"x": [2]}).op("reshape2", {"X": "x"}, {"Out": "a"}, shape=[3])
    model.op("frob", {"X": "a"}, {"Out": "y"}).fetch("y").save(tmp_path)
    shown = command("inspect .", status=2)
    assert "frob: 1 time" in shown.out
    assert "reshape2 (a)" in shown.err


@pytest.mark.parametrize(
    ("folder", "module", "body", "factor"),
    [
        ("in_json", "frob", "return None, (x[0] + x[1]) * operand2 * (operand1 is None) * (lambda_ > 1e300)", 5),
        ("in_protobuf", "odd_op", "return rois * (axis + 1) * (2 if axis_ is not None and mode == 'n' else 1)", 12),
    ],
    ids=["json", "protobuf"],
)
@pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")
def test_a_started_package_runs_the_model_once_it_has_a_reference(
    folder, module, body, factor, command, request, tmp_path, monkeypatch
):
    model, name = request.getfixturevalue(folder), f"{folder}_ops"
    command(f"new --from {folder}")
    source = tmp_path / name.replace("_", "-") / "src"
    file = source / name / f"{module}.py"
    file.write_text(file.read_text().replace("raise NotImplementedError", f"{body}  #"))
    monkeypatch.syspath_prepend(source)
    package = importlib.import_module(name)
    request.addfinalizer(lambda: [sys.modules.pop(one) for one in (name, f"{name}.{module}")])
    registry, x = Registry({name: package}), np.ones((2, 3), np.float32)
    with trtx.compile(model, shapes={"x": x.shape}, device="simulator", cache=False, registry=registry) as compiled:
        np.testing.assert_array_equal(*compiled.run({"x": x}).values(), factor * x)
    (case,) = read_cases(*package.trtx_cases())
    assert [op.type for op in case.ops] == [converter.op for converter in package.trtx_converters()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"base_code": {}, "program": {"regions": [', "is cut short, or is not JSON, at line 1, column 43."),
        ('{"base_code": {}, "program": {"regions": []}}', "a part of it is missing"),
        ('{"base_code": 4, "program": 4}', "not of the kind that Paddle writes"),
        ('{"base_code": {}, "program": {}}', "it lacks the entry 'regions'"),
        ('{"base_code": {}, "program": "\xe9"}', "text that is not UTF-8"),
    ],
)
def test_damaged_json_gets_no_words_of_pythons(text, cause, command, tmp_path):
    (tmp_path / "model.json").write_bytes(text.encode("latin-1"))
    assert cause in command("inspect model.json", status=2).err
