"""Ops on complex tensors load as ops on their parts. tests/paddle holds many more of them to Paddle."""

import numpy as np
import pytest

import trtx
import trtx_paddle

X = np.random.default_rng(0).normal(size=(2, 6)).astype("float32")
Z = np.fft.rfft(X)
DIRECTION = {"axes": [1], "normalization": "backward", "forward": True}


@pytest.fixture
def model(json_model):
    """Its tensor 2 is the spectrum of its input."""
    model = json_model()
    model.op("fft_r2c", model.op("data", name="x", shape=X.shape), onesided=True, element="c64", **DIRECTION)
    return model


def test_complex_steps_between_real_tensors_are_one_engine(model):
    shifted = model.op("scale", 2, model.full(2.0), bias=1.0, element="c64")
    mixed = model.op("divide", model.op("multiply", shifted, model.op("conj", 2, element="c64"), element="c64"), 2)
    turned = model.op("transpose", model.op("exp", model.op("divide", mixed, shifted)), perm=[1, 0], element="c64")
    graph = trtx_paddle.load(model.fetch(model.op("abs", turned), model.op("angle", turned)).graph)
    with trtx.compile(graph, device="simulator") as compiled:
        assert len(compiled.program.steps) == 1
        length, angle = compiled.run({"x": X}).values()
    np.testing.assert_allclose(length * np.exp(1j * angle), np.exp(Z.conj() / Z).T, atol=1e-5)


def test_inputs_and_outputs_stay_complex(json_model):
    model = json_model()
    z = model.op("data", name="z", shape=Z.shape, element="c64")
    graph = trtx_paddle.load(model.fetch(model.op("fft_c2c", z, element="c64", **DIRECTION)).graph)
    with trtx.compile(graph, device="simulator", fallback="error") as compiled:
        (got,) = compiled.run({"z": Z}).values()
    assert got.dtype == np.complex64
    np.testing.assert_allclose(got, np.fft.fft(Z), atol=1e-5)


def test_an_op_with_no_formula_is_refused_by_name(model):
    with pytest.raises(trtx.TrtxError, match=r"has tanh \(.*\) on complex numbers"):
        trtx_paddle.load(model.fetch(model.op("tanh", 2, element="c64")).graph)
