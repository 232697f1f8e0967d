"""`.trtx` files: old ones open, saving destroys nothing, and no content gives anything but a model or a TrtxError."""

import hashlib
import json
import os
import signal
import struct
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx._store.built import BuiltFile, write_built
from trtx.ext import BFLOAT16, Settings
from trtx.tooling import read_built

pytestmark = [pytest.mark.usefixtures("simulated"), pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")]
fuzz = settings(
    max_examples=int(os.environ.get("TRTX_FUZZ_EXAMPLES", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

# What `build` gave in version 0.1.0, never to be written again. Its plans are emptied: other code rebuilds them anyway.
FORMAT_1 = Path(__file__).with_name("data") / "format1.trtx"
X = np.array([[1, -2], [3, 4]], np.float32)
RIGHT = [[1, 0.5], [2, 3.5]]
HEADER = struct.Struct("<8sIQQ")  # as docs/deploying.md gives it


def build():
    ops = [
        Op("elementwise_mul", {"X": "x", "Y": "w"}, {"Out": "product"}),
        Op("relu", {"X": "product"}, {"Out": "positive"}),
        Op("scale", {"X": "positive"}, {"Out": "y"}, {"scale": 0.25, "bias": 0.5}),
    ]
    graph = Graph({"x": TensorType("float32", [-1, 2])}, ops, ["y"], {"w": np.array([2, 3], np.float32)})
    shapes = {"x": ((1, 2), (2, 2), (4, 2))}
    return trtx.compile(graph, precision="fp16", shapes=shapes, disable_ops=["relu"], device="simulator", cache=False)


def unpack(data):
    length = HEADER.unpack_from(data)[2]
    return json.loads(data[HEADER.size : HEADER.size + length]), data[HEADER.size + length : -32]


def pack(content, blobs, version=1):
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    data = HEADER.pack(b"\x89TRTX\r\n\x1a", version, len(text), len(blobs)) + text + blobs
    return data + hashlib.sha256(data).digest()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "m.trtx"
    build().save(path)
    return path.read_bytes()


@pytest.fixture
def file(tmp_path):
    def file(data):
        (tmp_path / "m.trtx").write_bytes(data)
        return tmp_path / "m.trtx"

    return file


def answer(path):
    return trtx.open(path, cache=False).run({"x": X})["y"].tolist()


@pytest.mark.filterwarnings("ignore::trtx.RebuildWarning")
def test_a_file_of_format_1_opens_and_runs():
    model = trtx.open(FORMAT_1)
    assert model.run({"x": X})["y"].tolist() == RIGHT
    assert model.settings == build().settings


def test_a_file_opens_without_the_package_of_a_disabled_op_that_its_graph_lacks(saved, file):
    content, blobs = unpack(saved)
    content["settings"]["disable_ops"].append("stranger")
    assert answer(file(pack(content, blobs))) == RIGHT


@pytest.mark.filterwarnings("error::trtx.RebuildWarning")
def test_a_device_is_handed_the_saved_program(recorder, tmp_path):
    model = build()
    model.save(tmp_path / "m.trtx")
    trtx.open(tmp_path / "m.trtx", **recorder.options)
    (program,) = recorder.programs
    for stored, built in zip(program.engines, model.program.engines, strict=True):
        assert vars(stored) == {**vars(built), "network": None}
    assert (program.dtypes, program.fallbacks[0].reason) == (model.program.dtypes, "it is in disable_ops")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, BFLOAT16, ">f4", np.float64])
def test_weights_keep_their_values(tmp_path, dtype):
    weights = {"matrix": np.arange(6).reshape(2, 3).astype(dtype).T, "none": np.ones((0, 2), dtype)}
    weights["scalar"] = np.ones((), dtype)
    trtx.compile(Graph({}, [], list(weights), weights)).save(tmp_path / "m.trtx")
    for name, value in trtx.load(tmp_path / "m.trtx").weights.items():
        assert (value.dtype.name, value.shape) == (weights[name].dtype.name, weights[name].shape)
        assert value.tolist() == weights[name].tolist()


@pytest.mark.parametrize("what", ["device", "TensorRT", "NVIDIA_TF32_OVERRIDE", "converter code", "layout"])
def test_elsewhere_it_is_built_again_and_says_why(saved, file, what):
    content, blobs = unpack(saved)
    if what == "layout":
        content.update(program_layout=0, program="of another form")
    else:
        content["environment"][what] = "another"
    with pytest.warns(trtx.RebuildWarning, match="another version" if what == "layout" else f"its {what} was another"):
        assert answer(file(pack(content, blobs))) == RIGHT


def test_no_flipped_bit_or_missing_end_reaches_a_device(saved, file, recorder):
    for position in [*range(HEADER.size), *range(HEADER.size, len(saved), len(saved) // 100), len(saved) - 1]:
        flipped = bytearray(saved)
        flipped[position] ^= 1 << position % 8
        for data in (flipped, saved[:position]):
            with pytest.raises(TrtxError, match=r"damaged|truncated"):
                trtx.open(file(data), **recorder.options)
    assert recorder.programs == []


def test_other_files_are_named_for_what_they_are(saved, file, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, words in [(tmp_path / "none", "No such file"), (tmp_path, "a folder"), (tmp_path / "pipe", "a pipe")]:
        with pytest.raises(TrtxError, match=words):
            trtx.open(path)
    for data, words in [
        (b"version https://git-lfs", "git lfs pull"),
        (pack(*unpack(saved), version=2), "Upgrade trtx"),
        (pack(b"[" * 100_000, b""), "malformed"),
        (pack(b"[" * 65 + b"]" * 65, b""), "TRTX_MAX_NESTING"),
    ]:
        with pytest.raises(TrtxError, match=words):
            trtx.open(file(data))


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        ("graph.ops.0.inputs.X", ["y"], "cycle"),
        ("graph.ops.0.inputs.X", ["z"], "undefined tensor 'z'"),
        ("graph.weights.w.at", [0, 1 << 40], "exceeds the file"),
        ("graph.weights.w.shape", [1 << 40], "exceeds or falls short"),
        ("graph.weights.w.shape", [1 << 40] * 100_000, "100000 axes"),
        ("graph.weights.w.dtype", "object", "no type of tensor"),
        ("program.outputs", ["product"], "not that of its graph"),
        ("program.outputs", ["z"], "undefined tensor"),
        ("program.dtypes", {}, "has no type"),
        ("program.steps.0.profiles", [], "not that of its graph"),
        ("program.steps.0.profiles", [{}], "ranges are not those"),
        ("program.steps.0.profiles.0.x.0", [1], "several ranks"),
        ("program.steps.1.outputs", ["z"], "does not write"),
        ("program.steps.1.op.inputs.X", ["z"], "undefined tensor 'z'"),
        ("program.steps.1.op.type", "z", "offers the op 'z'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_right_checksum_does_not_vouch_for_the_content(saved, file, recorder, place, value, words):
    content, blobs = unpack(saved)
    *keys, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    parent = content
    for key in keys:
        parent = parent[key]
    parent[last] = value
    with pytest.raises(TrtxError, match=words):
        trtx.open(file(pack(content, blobs)), **recorder.options)


def test_one_blob_cannot_be_many_weights(saved, file):
    content, blobs = unpack(saved)
    everything = {"dtype": "uint8", "shape": [len(blobs)], "at": [0, len(blobs)]}
    content["graph"]["weights"].update({f"w{index}": everything for index in range(100)})
    with pytest.raises(TrtxError, match="exceeds the file"):
        read_built(file(pack(content, blobs)))


def open_or_refuse(path):
    with pytest.MonkeyPatch.context() as patch, suppress(TrtxError), warnings.catch_warnings():
        patch.setenv("TRTX_MAX_TENSOR_BYTES", str(1 << 20))
        warnings.simplefilter("ignore", trtx.RebuildWarning)
        model = trtx.open(path)
        assert list(model.run({"x": X})) == list(model.graph.outputs)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.integers() | st.floats() | st.text(max_size=3)
    | st.sampled_from([2**31 - 1, "x", "y", "w", "relu", "int64", "bool", "float64", "complex64", "\0", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "X", "Out", "plan"]), inner),
    max_leaves=4,
)  # fmt: skip


@fuzz
@given(data=st.data(), part=st.sampled_from(["graph", "settings", "program", None]), remove=st.booleans())
def test_any_value_in_any_place(saved, file, data, part, remove):
    content, blobs = unpack(saved)
    found = list(places(content[part] if part else content))
    parent, key = found[data.draw(st.integers(0, len(found) - 1))]
    parent[key] = data.draw(VALUES)
    if remove:
        del parent[key]
    if part in ("graph", "settings") and data.draw(st.booleans()):
        content["program"] = None  # so that the graph is built, rather than refused for its program
    open_or_refuse(file(pack(content, blobs)))


@fuzz
@given(position=st.integers(0, 10**6), removed=st.integers(0, 3), added=st.binary(max_size=3))
def test_damaged_text_under_a_right_checksum(saved, file, position, removed, added):
    content, blobs = unpack(saved)
    text = json.dumps(content).encode()
    position %= len(text)
    open_or_refuse(file(pack(text[:position] + added + text[position + removed :], blobs)))


def test_a_full_disk_and_a_kill_leave_the_old_file(saved, file, python):
    path = file(saved)
    script = """
        model = trtx.compile(scaled(2), cache=False)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        try:
            model.save("m.trtx")
        except trtx.TrtxError as error:
            print(error, os.listdir(), flush=True)
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))  # in the middle of the write
        model.save("m.trtx")
    """
    process = python(script)
    assert process.communicate()[0] == "Cannot write m.trtx: File too large. Nothing was changed. ['m.trtx']\n"
    assert process.returncode == -signal.SIGKILL
    assert path.read_bytes() == saved
    assert list(path.parent.glob(".*")) == []


def test_a_draft_that_needed_a_name_goes_with_the_next_save_once_its_writer_is_dead(tmp_path, python):
    script = """
        os.O_TMPFILE = os.O_DIRECTORY  # which fails to open for writing, as O_TMPFILE does on NFS
        model = trtx.compile(scaled(2), cache=False)
        model.save("m.trtx")
        os.fsync = lambda descriptor: (print("writing", flush=True), sys.stdin.read())
        model.save("m.trtx")
    """
    writer, model = python(script), build()
    assert writer.stdout.readline() == "writing\n"
    (draft,) = tmp_path.glob(".*")
    (bystander := tmp_path / ".m.trtx.mine.tmp").touch()
    model.save(tmp_path / "m.trtx")
    assert draft.exists()
    writer.kill()
    writer.wait()
    model.save(tmp_path / "m.trtx")
    assert list(tmp_path.glob(".*")) == [bystander]


@pytest.mark.parametrize("name", ["inference.pdiparams", "inference.json", "params", "fc.w_0", "in.npz", "link.trtx"])
def test_saving_spares_other_kinds_of_file(tmp_path, name):
    (tmp_path / "link.trtx").symlink_to("params")
    (tmp_path / name).write_text("precious")
    with pytest.raises(TrtxError, match="Cannot write"):
        build().save(tmp_path / name)
    assert (tmp_path / name).read_text() == "precious"


def test_saving_replaces_a_built_file_of_any_name_and_a_damaged_one(tmp_path):
    (tmp_path / "m.trtx").write_text("damaged")
    for name in ("m.bin", "m.bin", "m.trtx"):
        build().save(tmp_path / name)
        assert answer(tmp_path / name) == RIGHT


def test_saving_replaces_only_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    model, long_name = build(), "图" * 80 + ".trtx"
    os.mkfifo("pipe")
    refusals = {"pipe": "a pipe", ".": "a folder", "new/": "a folder", "no/m.trtx": "No such", "m.engine": "bare plan"}
    for path, words in refusals.items():
        with pytest.raises(TrtxError, match=words):
            model.save(path)
    Path("link").symlink_to(long_name)
    model.save("~/link")
    assert sorted(path.name for path in Path().iterdir()) == ["link", "pipe", long_name]
    assert Path("link").is_symlink()
    assert answer(long_name) == RIGHT


def test_opening_warns_of_fallbacks_as_compiling_does(saved, file):
    with pytest.warns(trtx.FallbackWarning, match="relu"):
        trtx.open(file(saved))


def test_saving_over_a_private_file_keeps_it_private(saved, file):
    (path := file(saved)).chmod(0o600)
    build().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_weights_that_several_threads_read_come_back_whole_and_under_the_checksum(tmp_path):
    weights = {"w": np.arange(5_000_001, dtype=np.float32), "v": np.arange(300_000, dtype=np.float32)[::-1]}
    graph, path = Graph({}, [], ["w", "v"], weights), tmp_path / "large.trtx"
    write_built(path, BuiltFile(graph, Settings.of(graph), {}, None))
    for name, found in read_built(path).graph.weights.items():
        np.testing.assert_array_equal(found, weights[name])
    with path.open("r+b") as file:
        file.seek(18_000_000)
        file.write(b"other bytes")
    with pytest.raises(TrtxError, match="checksum"):
        read_built(path)
