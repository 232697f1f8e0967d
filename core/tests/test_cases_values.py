import io
import re
import zipfile

import ml_dtypes
import numpy as np
import pytest
import tomli

from trtx import TrtxError
from trtx._cases.compare import passing_tolerance
from trtx.ext import Tolerance, compare, make_cases, prepare
from trtx.tooling import read_npz

NAN, INF = float("nan"), float("inf")


def prepared(inputs, precision="fp32", seed=0, folder=None, **keys):
    ops = [{"type": "any", "inputs": {"X": list(inputs)}, "outputs": {"Out": "out"}}]
    (case,) = make_cases({"ops": ops, "inputs": inputs, "outputs": ["out"], **keys}, folder=folder)
    return prepare(case, precision, seed=seed)


def values(precision="fp32", **spec):
    return prepared({"x": spec}, precision).feeds[0]["x"]


def floats(*numbers):
    return np.array(numbers, np.float32)


def test_drawn_values_depend_on_the_seed_and_the_name_alone():
    spec = {"shape": [50]}
    both = prepared({"a": spec, "b": spec}).feeds[0]
    assert np.array_equal(both["b"], prepared({"b": spec}).feeds[0]["b"])
    assert not np.array_equal(both["b"], both["a"])
    assert not np.array_equal(both["b"], prepared({"b": spec}, seed=1).feeds[0]["b"])


@pytest.mark.parametrize("bounds", [[0, 1], [0.1, 0.3], [-2, -1], [-1e-7, 0], [-30, 30]])
@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16), ("fp32", "f4")])
def test_drawn_values_are_exact_in_the_precision_and_stay_in_their_range(precision, dtype, bounds):
    drawn = values(precision, shape=[50_000], range=bounds)
    assert drawn.dtype == np.float32
    assert np.array_equal(drawn, drawn.astype(dtype).astype(np.float32))
    assert bounds[0] <= float(drawn.min()) <= float(drawn.max()) < bounds[1]


def test_tf32_keeps_ten_bits_and_ranges_that_fp16_misses_are_kept():
    assert not (values("tf32", shape=[999]).view(np.uint32) & 0x1FFF).any()
    for low, high in ([4e7, 5e7], [1.0001, 1.0002]):
        drawn = values("fp16", shape=[999], range=[low, high]).astype(float)
        assert low <= drawn.min() < drawn.max() < high


def test_whole_numbers_are_drawn_without_the_upper_bound():
    assert set(values(shape=[999], dtype="int32", range=[2, 5])) == {2, 3, 4}
    assert set(values(shape=[999], dtype="uint8")) == {0, 1, 2, 3}
    assert set(values(shape=[999], dtype="bool")) == {False, True}


def test_typed_values_are_not_rounded():
    assert values("fp16", shape=[], value=0.1) == np.float32(0.1)
    assert values(shape=[2, 2], value=[1, 2, 3, 4]).tolist() == values(value=[[1, 2], [3, 4]]).tolist()
    assert values(shape=[2], dtype="int64", value=2**62 + 1).tolist() == [2**62 + 1] * 2


def test_shapes_go_in_step_without_repeats():
    ranged = {"shape": [-1], "min": [1], "opt": [1], "max": [3]}
    feeds = prepared({"a": ranged, "b": {"shape": [7]}, "c": {**ranged, "run": [[2], [2], [1]]}}).feeds
    assert [[array.size for array in feed.values()] for feed in feeds] == [[1, 7, 2], [3, 7, 1]]
    with pytest.raises(TrtxError, match="a has 3, b has 2"):
        prepared({"a": ranged, "b": {**ranged, "run": [[1], [2]]}})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"shape": [2, 3], "value": [1, 2]}, "do not fill the shape 2x3"),
        ({"shape": [2, 3], "value": [[1, 2], [3, 4], [5, 6]]}, "3x2 values"),
        ({"value": [[1], [2, 3]]}, "differ in length"),
        ({"value": "1"}, "must be numbers"),
        ({"value": 1.5, "dtype": "int32"}, "1.5 does not fit int32"),
        ({"value": 2**31, "dtype": "int32"}, "does not fit int32"),
        ({"value": 1e39}, "does not fit float32"),
        ({"shape": [1], "range": [0, 300], "dtype": "uint8"}, "too wide for uint8"),
        ({"shape": [-1]}, "Give min, opt and max"),
        ({}, "needs a shape"),
        ({"min": [1], "max": [2], "run": [[3]]}, "3 is outside the range 1:2:2"),
        ({"shape": [10**6] * 3}, "TRTX_MAX_TENSOR_BYTES"),
        ({"file": "none.npy"}, "No such file"),
    ],
)
def test_bad_values_are_named(tmp_path, spec, message):
    with pytest.raises(TrtxError, match=f"inputs.x: .*{re.escape(message)}"):
        prepared({"x": spec}, folder=tmp_path)


def test_files_as_numpy_users_save_them(tmp_path):
    right = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez_compressed(tmp_path / "my data.npz", a=np.asfortranarray(right, ">f8"))
    np.save(tmp_path / "b.npy", right.astype(float))
    inputs = {"a": {"min": [1, 3], "max": [9, 3]}, "b": {"file": "b.npy"}}
    (feed,) = prepared(inputs, "fp16", data="my data.npz", folder=tmp_path).feeds
    assert all(compare(feed[name], right).ok and feed[name].flags.c_contiguous for name in "ab")
    with pytest.raises(TrtxError, match=r"inputs\.c: my data\.npz has no array of that name\. It has: a"):
        prepared({"c": {"shape": [1]}}, data="my data.npz", folder=tmp_path)


@pytest.mark.parametrize(("right", "wrong"), [(b"48, 192", b"40, 192"), (b"<f4", b"<f2")])
def test_a_damaged_header_that_asks_for_less_is_refused(tmp_path, right, wrong):
    np.savez(tmp_path / "x.npz", x=np.ones((48, 192), np.float32))
    np.save(tmp_path / "x.npy", np.ones((48, 192), np.float32))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes().replace(right, wrong))
    for inputs, keys in [({"x": {}}, {"data": "x.npz"}), ({"x": {"file": "x.npy"}}, {})]:
        with pytest.raises(TrtxError, match=r"x\.np[yz] .*damaged"):
            prepared(inputs, folder=tmp_path, **keys)


@pytest.mark.parametrize(("module", "method"), [("zlib", zipfile.ZIP_DEFLATED), ("lzma", zipfile.ZIP_LZMA)])
def test_damaged_compression_is_named(tmp_path, module, method):
    pytest.importorskip(module)
    with zipfile.ZipFile(path := tmp_path / "x.npz", "w", method) as archive, archive.open("x.npy", "w") as member:
        np.save(member, np.arange(999))
    path.write_bytes(path.read_bytes()[:44] + b"\xff" * 40 + path.read_bytes()[84:])
    with pytest.raises(TrtxError, match=r"x\.npz .*damaged"):
        read_npz(path)


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save(tmp_path / "x.npy", floats(1, 2))
    assert prepared({"x": {"file": "~/x.npy"}}, folder=tmp_path / "cases").feeds[0]["x"].tolist() == [1, 2]


def test_hostile_archives_are_refused(tmp_path):
    np.savez(tmp_path / "pickle.npz", x=np.array([{}]))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    (tmp_path / "lfs.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty.npz").touch()
    for name, message in {"pickle": "never loads", "huge": "exceeds", "lfs": "lfs pull", "empty": "not a .npz"}.items():
        with pytest.raises(TrtxError, match=message):
            read_npz(tmp_path / f"{name}.npz")


@pytest.mark.parametrize("tolerance", [None, Tolerance(rel_l2=1e9), Tolerance(atol=1e9, rtol=1e9)])
def test_nan_and_infinity_match_only_themselves(tolerance):
    special = [NAN, INF, -INF, 1]
    for i, actual in enumerate(special):
        for j, right in enumerate(special):
            assert compare(floats(actual, 1.000001), floats(right, 1), "fp32", tolerance).ok == (i == j)


def test_shapes_types_and_integers_match_exactly():
    loose = Tolerance(atol=9)
    assert "shape is 1x1, not 1" in compare(floats([1]), floats(1), "fp16", loose).problem
    assert "float16, not float32" in compare(floats(1).astype("f2"), floats(1), "fp16", loose).problem
    assert f"[1]: got {2**62 + 1}," in compare(np.array([0, 2**62 + 1]), np.array([0, 2**62]), "fp16", loose).problem


@pytest.mark.parametrize(("precision", "rtol"), [("fp32", 1e-5), ("tf32", 5e-3), ("fp16", 5e-3), ("bf16", 4e-2)])
@pytest.mark.parametrize(("other", "scale"), [(0.5, 1), (200, 100)])
def test_default_atol_grows_with_an_rms_over_one(precision, rtol, other, scale):
    for factor in (0.99, 1.01):
        found = compare(floats(factor * rtol * scale, 0, 0, other), floats(0, 0, 0, other), precision)
        assert found.ok == (factor < 1)


@pytest.mark.parametrize("tolerance", [Tolerance(), Tolerance(rel_l2=1e-6)])
def test_the_offered_tolerance_just_passes(tolerance):
    actual, right = floats(1, 2.01234, 3.0002), floats(1, 2, 3)
    found = compare(actual, right, "fp32", tolerance)
    assert "[1]: got 2.01234" in found.problem
    assert found.histogram == (("0", 1), ("< 1e-3", 1), ("< 1e-2", 0), ("< 1e-1", 1))
    offered = tomli.loads(passing_tolerance(found.needed, "fp32", tolerance))["tolerance"]["fp32"]
    assert compare(actual, right, "fp32", Tolerance(**offered)).ok
    assert not compare(actual, right, "fp32", Tolerance(**{key: 0.9 * bound for key, bound in offered.items()})).ok


def test_complex_numbers_are_compared_in_both_parts():
    right = np.complex64([1 + 2j, 3 - 4j])
    assert compare(right + np.complex64(1e-6j), right).ok
    assert "got (3+4j), expected (3-4j)" in compare(right.conj(), right).problem
