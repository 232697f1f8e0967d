"""What the commands do before a server starts."""

import lzma
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx_serve import commands
from trtx_serve._cluster import Site
from trtx_serve._offers import name_of, read_offers

ROOT = Path(__file__).parents[3]


def ranges(offer):
    return {name: str(range_) for name, range_ in offer.settings.profiles[0].items()}


def test_the_commands_load_no_ray_and_serve_says_when_it_is_missing(monkeypatch):
    code = "import sys, trtx_serve.commands; sys.exit(any(name in sys.modules for name in ('ray', 'numpy')))"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setattr(commands, "find_spec", lambda name: None)
    with pytest.raises(TrtxError, match="the extra `serve`"):
        commands.serve([Path("model")])


@pytest.mark.parametrize("host", ["127.0.0.1", "::"])
def test_a_port_in_use_is_named_even_if_its_owner_would_share_it(host):
    if host == "::" and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        site = Site(host, other.getsockname()[1], None, "simulator")
        with pytest.raises(TrtxError, match=f"{site.port}: Address already in use"):
            site.check()
    site.check()


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001"])
def test_an_address_must_be_that_of_a_head(address):
    with pytest.raises(TrtxError, match="--address takes"):
        Site("127.0.0.1", 8000, address, "simulator").check()


def test_a_name_loses_only_the_suffix_of_a_file(files, tmp_path, monkeypatch):
    (folder := tmp_path / "ocr_v2.0_cls").mkdir()
    (link := tmp_path / "other.v1.trtx").symlink_to(files["rows"])
    monkeypatch.chdir(folder)
    assert list(map(name_of, [folder, Path(), link, files["rows"]])) == [folder.name, folder.name, "other.v1", "rows"]
    with pytest.raises(TrtxError, match="would both be served as 'rows'"):
        read_offers([files["rows"], tmp_path / "rows"], (), 16, {})


def test_it_says_whether_each_model_is_batched_and_why_not(files, capsys):
    read_offers([files["rows"], files["columns"]], (), 16, {})
    assert capsys.readouterr().err.splitlines() == [
        "note: rows is batched, up to 4 samples.",
        "note: columns is not batched: softmax (y) is not proven to keep the samples of a batch apart.",
    ]


def test_a_built_file_keeps_its_plans_unless_an_option_changes_them(files):
    paths = [files["rows"], files["words"], files["columns"]]
    rows, words, columns = read_offers(paths, ["ids=1x2:1x2:9x2", "rows:x=2x2"], 16, {"precision": None})
    assert [ranges(rows), ranges(words)] == [{"x": "2x2"}, {"ids": "1x2:1x2:9x2"}]
    assert [bool(offer.built) for offer in (rows, words, columns)] == [False, False, True]
    assert "fixed first size" in rows.batching.refusal
    (half,) = read_offers(paths[:1], (), 16, {"precision": "fp16"})
    assert half.open("simulator").settings.precision == "fp16"
    with pytest.raises(TrtxError, match=r"rows.trtx: .* no input 'z'"):
        read_offers(paths, ["z=1"], 16, {})


def test_a_file_of_the_first_release_is_batched(tmp_path):
    (path := tmp_path / "old.trtx").write_bytes(
        lzma.decompress((ROOT / "tests/data/0.1.0/classifier.trtx.xz").read_bytes())
    )
    assert read_offers([path], (), 16, {})[0].batching.most > 1


def test_a_folder_gets_its_declared_shapes_or_else_a_batch(shared):
    models = shared / "models"
    declared, open_ = read_offers([models / "pplcnet_textline_ori", models / "crnn_en"], (), 12, {})
    assert (ranges(declared), declared.batching.most) == ({"x": "1x3x80x160:1x3x80x160:8x3x80x160"}, 8)
    assert (ranges(open_), open_.batching.most) == ({"x": "1x3x32x100:8x3x32x100:12x3x32x100"}, 12)
    with pytest.raises(TrtxError, match="--shape x=1x3x32x32:8x3x128x128:16x3x512x512"):
        read_offers([models / "ppocr_cls"], (), 16, {})


def test_a_model_that_runs_only_on_one_sample_gets_no_larger_batch(monkeypatch):
    ops = [Op("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [1, 3]})]
    monkeypatch.setattr(trtx, "load", lambda path: Graph({"x": TensorType("float32", [-1, 3])}, ops, ["y"]))
    assert ranges(read_offers([Path("one")], (), 16, {})[0]) == {"x": "1x3"}


def test_triton_writes_a_whole_model_and_replaces_nothing(files, tmp_path):
    repository = tmp_path / "new" / "repository"
    commands.triton(files["rows"], repository, device="simulator")
    written = {str(path.relative_to(repository)): path.read_bytes() for path in repository.rglob("*") if path.is_file()}
    assert written.keys() == {f"rows/{name}" for name in ("config.pbtxt", "1/model.py", "1/model.trtx", "warmup/0")}
    config = written["rows/config.pbtxt"].decode().splitlines()
    assert {"max_batch_size: 4", "dynamic_batching { }", "instance_group { kind: KIND_CPU }"} <= set(config)
    assert 'output { name: "best" data_type: TYPE_INT64 dims: [1] reshape { } }' in config
    with pytest.raises(TrtxError, match="exists, and is left as it is"):
        commands.triton(files["columns"], repository, name="rows", device="simulator")
    for name in ("../out", ".hidden", "", "a\n", "a b", "é", "$(a)"):
        with pytest.raises(TrtxError, match="Give --name another"):
            commands.triton(files["columns"], repository, name=name, device="simulator")
    with pytest.raises(TrtxError, match="bfloat16"):
        commands.triton(files["echo"], repository, device="simulator")
    assert [path.name for path in repository.iterdir()] == ["rows"]
    assert all((repository / name).read_bytes() == content for name, content in written.items())


def test_triton_is_not_told_to_batch_or_to_simulate_unasked(files, tmp_path):
    commands.triton(files["columns"], tmp_path)
    config = (tmp_path / "columns" / "config.pbtxt").read_text()
    assert "max_batch_size: 0" in config
    assert "KIND_AUTO" in config
    assert "dynamic_batching" not in config
    assert "simulator" not in config
