import json
import re
from pathlib import Path

import jsonschema
import pytest
import tomli

import trtx
from trtx._cases.schema import case_file_schema
from trtx._cases.trial import matching
from trtx.ext import Registry, Tolerance, make_cases, read_cases, trials_of
from trtx.tooling import parse_shape, shipped_cases

ROOT = Path(__file__).parents[2]
OPS = 'ops = [{ type = "relu", inputs = { X = "x" }, outputs = { Out = "y" } }]\n'
CASE = f'[[case]]\nname = "one"\n{OPS}'


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "my cases.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cases(path)

    return read


def test_only_matrix_and_tolerance_merge_with_the_defaults(read):
    cases = read(f"""
[defaults]
serialize = true
expect = {{ engines = 1, kernels = 2 }}
inputs.other = {{ shape = [1] }}
tolerance.fp32 = {{ rel_l2 = 0.5 }}
tolerance.FP16 = {{ atol = 1, rtol = 2 }}
matrix = {{ a = [1, 2], b = [0] }}
{CASE}
expect.engines = "$a"
inputs.x.shape = ["$b"]
tolerance.fp16 = {{ atol = 3 }}
matrix.b = [7, 8]
""")
    assert [(case.expect.engines, *case.inputs["x"].shape) for case in cases] == [(1, 7), (1, 8), (2, 7), (2, 8)]
    assert (cases[0].serialize, cases[0].expect.kernels, list(cases[0].inputs)) == (True, None, ["x"])
    assert cases[0].tolerance == {"fp32": Tolerance(rel_l2=0.5), "fp16": Tolerance(atol=3)}


def test_placeholders_reach_fields_and_other_keys_of_the_matrix(read):
    matrix = 'matrix = { n = [5], t = [{ a.b = ["$n"], limits.fp16.atol = 2 }] }'
    (case,) = read(f'{CASE}inputs.x.shape = "$t.a.b"\ntolerance = "$t.limits"\ntags = ["$5 each"]\n{matrix}')
    assert (case.inputs["x"].shape, case.tolerance["fp16"].atol, case.tags) == ((5,), 2, ("$5 each",))


def test_a_file_as_windows_saves_it_and_people_type_it(read):
    clean = f'{CASE}inputs.x.shape = [1, 3, 8]\nprecisions = ["fp16"]\ntags = ["卷积", "свёртка"]\n'
    typed = clean.replace("[1, 3, 8]", '"1X3X8"').replace('["fp16"]', '"FP16"').replace("\n", "\r\n")
    assert read(typed.encode("utf-8-sig")) == read(clean)
    assert read(clean)[0].tags == ("卷积", "свёртка")


@pytest.mark.parametrize("text", ["1x3x640", "1X3X640", "1,3,640", " [1, 3, 640] ", "(1,3,640,)", "1\u00d73\u00d7640"])
def test_shapes_as_text(text):
    assert parse_shape(text) == (1, 3, 640)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CASE + "precision = 'fp16'", "case 'one': unknown key 'precision'. The nearest known key is 'precisions'"),
        (CASE + "inputs.x.shap = [1]", "'shap' in inputs.x. The nearest known key is 'shape'"),
        (CASE + "expect.engine = 1", "'engine' in expect. The nearest known key is 'engines'"),
        (CASE + "weights.w.min = [1]", "unknown key 'min' in weights.w"),
        (CASE + "tolerance.fp16.rtoll = 1", "in tolerance.fp16. The nearest known key is 'rtol'"),
        (CASE + "matrics.a = [1]", "is 'matrix'"),
        (CASE.replace("inputs", "input"), "in ops[0]. The nearest known key is 'inputs'"),
        ("[defaults]\nserialise = true\n" + CASE, "is 'serialize'"),
        (CASE.replace("[[case]]", "[[cases]]"), "is 'case'"),
        (CASE.replace("[[case]]", "[case]"), "double brackets"),
        (CASE + "model = 'm'", "either ops or model"),
        (CASE + "precisions = ['int8']", "precisions[0]: must be 'fp32', 'tf32', 'fp16' or 'bf16' (got 'int8')"),
        (CASE + "inputs.x.shape = [1.5]", "inputs.x.shape[0]: must be a valid integer"),
        (CASE + "inputs.x.shape = '1xx3'", "Cannot read the shape '1xx3'"),
        (CASE + "inputs.x = { value = 1, range = [0, 1] }", "only one of range and value"),
        (CASE + "inputs.x.range = [1, 1]", "the first below the second"),
        (CASE + "inputs.x.min = [1]", "both min and max"),
        (CASE + "inputs.x = { min = [4], max = [2] }", "min <= opt <= max"),
        (CASE + "inputs.x = { shape = [-1, 3], run = [[1, 4]] }", "[1, 4] does not fit [-1, 3]"),
        (CASE + "tolerance.fp16 = { atol = 1, rel_l2 = 1 }", "or rel_l2"),
        (CASE + "tolerance.fp16.atol = nan", "finite"),
        (CASE + "kernels = '$hw'\nmatrix.how = ['never']", "Did you mean 'how'"),
        (CASE + "matrix.how = []", "at least one value"),
        (CASE + "".join(f"matrix.k{n} = [1, 2, 3]\n" for n in range(50)), "TRTX_MAX_MATRIX"),
        (CASE + f"tags = '$a'\nmatrix = {{ a = [{['$b'] * 3000}], b = [{[0] * 3000}] }}", "TRTX_MAX_GRAPH_BYTES"),
        (CASE + "tags = " + "[" * 99 + "]" * 99, "TRTX_MAX_NESTING"),
        (CASE + "tags = " + "[" * 9999 + "]" * 9999, "nesting"),
        (CASE + "model = nowhere", "line 4"),
        (CASE + "model =\xa0'm'", "it reads \"\\xa0'm'\""),
        (CASE.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_named_with_its_fault(read, text, message):
    with pytest.raises(trtx.TrtxError, match=f"my cases.toml.*{re.escape(message)}"):
        read(text)


def test_a_file_without_cases_is_not_passed_over_in_silence(read):
    with pytest.warns(UserWarning, match="holds no"):
        assert read("") == []


def test_a_large_file_is_refused(read, monkeypatch):
    monkeypatch.setenv("TRTX_MAX_GRAPH_BYTES", "20")
    with pytest.raises(trtx.TrtxError, match="TRTX_MAX_GRAPH_BYTES"):
        read(CASE)


def test_a_folder_is_searched_without_hidden_and_project_files(tmp_path):
    for name in ("a.toml", "deep/b.toml", "pyproject.toml", ".tox/c.toml", "._a.toml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("[[case]]\n" + OPS)
    assert [case.name for case in read_cases(tmp_path, tmp_path / "a.toml")] == ["a-1", "b-1"]


def test_ids_are_unique_within_and_across_files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.toml").write_text(CASE * 2 + "matrix.m = [1, 1, {}]\n" + CASE)
    assert len({trial.id for trial in trials_of(read_cases(tmp_path))}) == 2 * 5 * 2


def test_default_precisions_and_shapes_and_their_filters(read):
    plain, ranged = read(
        f"{CASE}[[case]]\nname = 'two'\n{OPS}precisions = ['fp32']\ninputs.x = {{min = [1], max = [2]}}"
    )

    def ids(*filters):
        return [trial.id for trial in trials_of([plain, ranged], *filters)]

    assert ids() == ["one-fp32-static", "one-fp16-static", "two-fp32-static", "two-fp32-dynamic"]
    assert ids(["bf16"]) == ["one-bf16-static"]
    assert ids([], ["dynamic"]) == ["two-fp32-dynamic"]


def test_k_matches_ids_and_tags_and_a_whole_id_only_itself(read):
    trials = trials_of(read(CASE + CASE.replace("one", "alone") + "tags = ['Big']"), ["fp32"])
    picked = [[t.case.name for t in matching(trials, [text])] for text in ("one", "big", "one-fp32-static")]
    assert picked == [["one", "alone"], ["alone"], ["one"]]


def test_a_package_can_offer_case_objects():
    class Plugin:
        @trtx.hookimpl
        def trtx_cases(self):
            return [trtx.Case(name="made here", **tomli.loads(OPS)), *make_cases(tomli.loads(CASE)["case"][0])]

    made = [case for case in shipped_cases(Registry({"mine": Plugin()})) if not case.origin.file]
    assert [(case.name, case.origin.shipped) for case in made] == [("made here", True), ("one", True)]


def test_the_published_schema_is_fresh():
    published = json.loads((ROOT / "docs/case.schema.json").read_text())
    assert published == json.loads(case_file_schema()), "run: python -m trtx._cases.schema > docs/case.schema.json"


def test_the_schema_takes_real_files_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft7Validator(json.loads(case_file_schema()))
    validator.check_schema(validator.schema)
    files = sorted((ROOT / "cases").glob("*.toml"))
    assert files
    for file in files:
        validator.validate(tomli.loads(file.read_text("utf-8")))
    for fault in ("inputs.x.shap = [1]", "kernels = 'sometimes'", "serialise = true", "inputs.x.shape = [1.5]"):
        assert not validator.is_valid(tomli.loads(CASE + fault))
