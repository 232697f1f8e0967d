"""Whatever happens to the cache costs a build, never an answer."""

import errno
import os
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, converter
from trtx._store import key
from trtx._store.cache import Cache, KernelShelf
from trtx._store.container import Blobs, write_container
from trtx.ext import Registry, Settings, installed, rewrite

pytestmark = pytest.mark.usefixtures("simulated")
X = np.array([1, 2, 3], np.float32)


def entries():
    return [path for path, _ in Cache().entries()]


@pytest.fixture
def builds(scaled):
    """Whether compiling x * weight had to build. The answer is right either way."""

    def builds(weight, **options):
        lines = []
        model = trtx.compile(scaled(weight), progress=lines.append, **options)
        assert model.run({"x": X})["y"].tolist() == (X * weight).tolist()
        return any(line.startswith("Building") for line in lines)

    return builds


def test_changed_weights_under_the_same_name_get_their_own_entry(builds):
    assert [builds(2), builds(2), builds(3), builds(2), builds(3)] == [True, False, True, False, False]


def test_a_device_is_handed_the_plan_of_its_own_weights(scaled, recorder):
    plans = [trtx.compile(scaled(weight)).program.engines[0].plan for weight in (2, 3)]
    for weight in (2, 3):
        trtx.compile(scaled(weight), **recorder.options)
    assert [program.engines[0].plan for program in recorder.programs] == plans
    assert plans[0] != plans[1]


def test_it_can_be_moved_or_turned_off(builds, tmp_path):
    assert [builds(2, cache=False), builds(2, cache=tmp_path), builds(2, cache=tmp_path)] == [True, True, False]
    assert entries() == []


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "empty": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-40]),
    "bit in the JSON": lambda path, other: flip(path, 150),
    "bit in the plan": lambda path, other: flip(path, -100),
    "copy of another": lambda path, other: shutil.copy(other, path),
    "no program": lambda path, other: write_container(path, {"name": path.name, "value": {}}, Blobs()),
    "no entry": lambda path, other: write_container(path, [], Blobs()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again_and_replaced(builds, damage, caplog):
    builds(3)
    (other,) = entries()
    builds(2)
    (path,) = set(entries()) - {other}
    DAMAGE[damage](path, other)
    assert [builds(2), builds(2)] == [True, False]
    assert f"Ignoring the cache entry {path.name}" in caplog.text


def test_compiled_kernels_are_kept_for_one_environment_and_checked():
    shelf = KernelShelf(Cache(), {"device": "one"})
    shelf.put("kernel", b"code")
    assert (shelf.get("kernel"), shelf.get("other")) == (b"code", None)
    assert KernelShelf(Cache(), {"device": "two"}).get("kernel") is None
    flip(*entries(), -33)
    assert shelf.get("kernel") is None


def test_a_full_disk_leaves_nothing_behind(builds, monkeypatch, caplog):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    assert builds(2)
    assert "No space left" in caplog.text
    assert [path.name for path in Cache().folder.iterdir()] == ["locks"]


def test_a_file_in_place_of_the_folder_is_left_alone(builds, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert builds(2, cache=tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_read_only_cache_is_still_read(builds, python, tmp_path):
    builds(2, cache=tmp_path)
    for path in [tmp_path, *tmp_path.rglob("*")]:
        path.chmod(0o555)
    before = sorted(tmp_path.rglob("*"))
    script = """
        from trtx._store.cache import Cache
        from pathlib import Path
        model = trtx.compile(scaled(3), cache=False)  # with all imports done, root can become a user whom modes bind
        cache = Cache(Path())
        cache.folder = Path()  # the folders above may be closed to that user
        if os.getuid() == 0:
            os.setuid(65534)
        with cache.building("0" * 64):
            cache.put_program("0" * 64, model.program)
        print(len(cache.get_program(sys.argv[1]).engines))
    """
    assert python(script, next(tmp_path.glob("*.program")).stem).communicate()[0] == "1\n"
    assert sorted(tmp_path.rglob("*")) == before


def test_a_process_killed_while_writing_leaves_nothing(builds, python):
    script = """
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        trtx.compile(scaled(2))
    """
    assert python(script).wait() == -signal.SIGKILL
    assert [path.name for path in Cache().folder.iterdir()] == ["locks"]
    assert builds(2)  # its lock died with it


def test_an_old_draft_of_another_entry_is_swept_up(builds):
    (draft := Cache().folder / f".{'0' * 50}.{'1' * 32}.tmp").touch()
    builds(2)
    assert draft.exists()  # for all that we know, it is still being written
    os.utime(draft, (0, 0))
    builds(3)
    assert not draft.exists()


@pytest.mark.slow
def test_eight_processes_build_each_graph_once(python):
    script = """
        weight, lines = int(sys.argv[1]), []
        trtx.compile(scaled(0), cache=False)
        print("ready", flush=True)
        input()
        y = trtx.compile(scaled(weight), progress=lines.append).run({"x": np.ones(3)})["y"]
        print(y.sum(), any(line.startswith("Building") for line in lines))
    """
    processes = [python(script, weight) for weight in (2, 3) * 4]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        print(file=process.stdin, flush=True)
    lines = sorted(process.stdout.readline().strip() for process in processes)
    assert lines == ["6.0 False"] * 3 + ["6.0 True"] + ["9.0 False"] * 3 + ["9.0 True"]
    assert len(entries()) == 2


def test_a_hit_takes_no_lock(builds, monkeypatch):
    builds(2)
    monkeypatch.setattr(Cache, "building", lambda *_: pytest.fail("it would wait for another's build"))
    assert not builds(2)


def test_the_least_recently_used_entries_go_and_other_files_stay(monkeypatch):
    monkeypatch.setenv("TRTX_CACHE_SIZE", "25kB")
    cache = Cache()
    (cache.folder / "notes.program").write_bytes(bytes(30_000))
    for age, name in enumerate("ab"):
        cache.put_kernels(name * 64, bytes(10_000))
        os.utime(cache.folder / f"{name * 64}.kernels", (age, age))
    assert cache.get_kernels("a" * 64)
    cache.put_kernels("c" * 64, bytes(10_000))
    cache.put_kernels("d" * 64, bytes(30_000))  # too large to keep, and no reason to drop the others
    assert sorted(path.name[0] for path in entries()) == ["a", "c"]
    cache.clear()
    assert [path.name for path in cache.folder.iterdir()] == ["notes.program"]


def key_of(
    type_="elementwise_mul", operands="xw", axis=-1, weight=X, dtype="float32", outputs="y",
    gpu="one", registry=None, shapes=(3,), **options,
):  # fmt: skip
    op = Op(type_, dict(zip("XY", operands, strict=True)), {"Out": "y"}, {"axis": axis})
    graph = Graph({"x": TensorType(dtype, [-1])}, [op], list(outputs), {"w": weight})
    environment = key.environment(graph, registry or installed(), SimpleNamespace(description=gpu))
    return key.cache_key(graph, Settings.of(graph, shapes={"x": shapes}, **options), environment)


def test_every_part_of_the_graph_and_the_settings_changes_the_key():
    changes = [
        {}, {"type_": "elementwise_sub"}, {"operands": "wx"}, {"axis": 0}, {"dtype": "float16"}, {"outputs": "yx"},
        {"weight": np.nextafter(X, 9)}, {"weight": X[None]}, {"weight": X.view(np.int32)},
        {"shapes": ((1,), (3,), (3,))}, {"shapes": ((1,), (2,), (3,))}, {"shapes": ((3,), (3,), (4,))},
        {"shapes": [((3,),) * 3] * 2}, {"precision": "fp16"}, {"precision": "tf32"}, {"kernels": "never"},
        {"min_subgraph_size": 2}, {"disable_ops": ["relu"]}, {"keep_fp32": ["y"]}, {"workspace": "1MiB"},
        {"gpu": "two"},
    ]  # fmt: skip
    assert len({key_of(**change) for change in changes}) == len(changes)
    assert key_of() == key_of(weight=np.repeat(X, 2)[::2], precision="FP32", min_subgraph_size=np.int64(1))


def test_tensorrt_and_the_tf32_variable_change_the_key(monkeypatch):
    keys = {key_of()}
    monkeypatch.setattr(key, "tensorrt_version", lambda: "tensorrt 99")
    keys.add(key_of())
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    assert len({*keys, key_of()}) == 3


def test_a_rewrite_changes_the_key(plugin):
    assert key_of(registry=Registry({"toy": plugin(passes=[rewrite("relu")(lambda editor, op: None)])})) != key_of()


def test_any_file_of_a_converters_package_changes_the_key(tmp_path, monkeypatch):
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/__init__.py").write_text(
        "import trtx\n@trtx.hookimpl\ndef trtx_converters():\n    return [trtx.converter('toy', reference=abs)(abs)]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry, keys = Registry({"edited": __import__("edited")}), set()
    for factor in (2, 3):
        (tmp_path / "edited/helper.py").write_text(f"FACTOR = {factor}")
        key._package_digest.cache_clear()  # as a new process would find it
        keys.add(key_of("toy", registry=registry))
    assert len(keys) == 2


@pytest.mark.parametrize(
    "source",
    [
        "def convert(net, x): return x * {}",
        "FACTOR = {}\ndef convert(net, x): return x * FACTOR",
        "def helper(x): return x * {}\ndef convert(net, x): return helper(x)",
        "convert = (lambda factor: lambda net, x: x * factor)({})",
    ],
)
def test_a_converter_typed_at_a_prompt_changes_the_key(plugin, source):
    def typed(factor):
        names = {}
        exec(source.format(factor), names)
        toy = converter("toy", reference=np.negative)(names["convert"])
        return key_of("toy", registry=Registry({"toy": plugin(converters=[toy])}))

    assert typed(2) == typed(2) != typed(3)


def test_an_attribute_that_json_cannot_hold_is_named(scaled):
    graph = scaled(2)
    (op,) = graph.ops
    with pytest.raises(trtx.TrtxError, match=r"elementwise_mul \(y\): an attribute holds \{0\}"):
        trtx.compile(replace(graph, ops=[Op(op.type, op.inputs, op.outputs, {"axis": {0}})]))


def test_an_unreadable_size_names_its_variable(monkeypatch):
    monkeypatch.setenv("TRTX_CACHE_SIZE", "10G")
    with pytest.raises(trtx.TrtxError, match="'10G' of TRTX_CACHE_SIZE"):
        Cache()
