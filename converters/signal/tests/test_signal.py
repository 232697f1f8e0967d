import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

FORWARD = {"axes": [1], "normalization": "backward", "forward": True, "onesided": True}


def spectrum(length, **attrs):
    op = Op("fft_r2c", {"X": "x"}, {"Real": "real", "Imag": "imag"}, FORWARD | attrs)
    return Graph({"x": TensorType("float32", [8, length])}, [op], ["real", "imag"])


@pytest.mark.parametrize("length", [12, -1])
def test_the_first_and_the_middle_bin_are_exactly_real(length):
    """Otherwise the angle of a negative one would be -pi at times."""
    shapes = {"x": ((8, 2 if length < 0 else 12), (8, 12), (8, 12))}
    x = np.random.default_rng(0).normal(size=(8, 12)).astype("float32")
    imag = trtx.compile(spectrum(length), shapes=shapes, device="simulator").run({"x": x})["imag"]
    assert not imag[:, [0, 6]].any()
    assert imag[:, 1:6].all()


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [({"axes": [1, -1]}, "not different axes"), ({"axes": [2]}, "of rank 2"), ({"normalization": "l2"}, "not 'l2'")],
)
def test_reference_and_converter_name_the_same_fault(attrs, cause):
    with pytest.raises(trtx.TrtxError, match=cause):
        trtx.reference(spectrum(4, **attrs), {"x": np.ones((8, 4), np.float32)})
    with pytest.raises(trtx.TrtxError, match=cause):
        trtx.compile(spectrum(4, **attrs), device="simulator")
