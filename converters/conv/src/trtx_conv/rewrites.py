"""Rewrites that remove convolutions."""

import numpy as np

from trtx import Array, Op
from trtx.ext import Editor, Filter, Operator, Weighted, rewrite

_HALF_RANGE = (2.0**-10, 65504.0)  # for a filter's largest weight, so that the typical ones stay normal in fp16


@rewrite("conv2d", "conv3d")
def merge_pointwise(editor: Editor, second: Op) -> str | None:
    first = editor.feeder(second.inputs["Input"][0], Weighted)
    if not first or not (early := editor.filter(first)) or not (late := editor.filter(second)):
        return None
    if early.bias is None or early.transposed or (len(early.taps), early.axis) != (len(late.taps), late.axis):
        return None
    if late.meets_zeros or max(*late.taps, *editor.attrs(second)["strides"], early.groups, late.groups) > 1:
        return "Only a plain 1x1 convolution merges into the one before it, and only if that has one group."
    if late.outputs * early.weights[0, 0].size > early.weights.size + late.weights.size:
        return "Merged with the one before it, it would take more work than the two."
    if editor.must_be_exact(second.writes[0]):
        return "The last bit of its result can decide a later one."
    mix = late.weights[0, :, :, 0].astype(np.float64)
    weights, bias = np.tensordot(mix, early.weights[0], 1)[None], mix @ early.bias + _bias(late)
    if not _HALF_RANGE[0] <= np.abs(weights).max() <= _HALF_RANGE[1]:
        return "The merged weights would not suit fp16."
    merged = editor.refiltered(first, first.inputs[early.source][0], weights, bias)
    return editor.build([first, second], {second.writes[0]: merged})


@rewrite(Operator)
def fix_dead_gate(editor: Editor, multiply: Op) -> str | None:
    """A squeeze-and-excite gate that no fp16 input can move becomes a constant.

    Weight decay leaves such blocks in trained models, and their tiny filters would otherwise have to run in fp32.
    """
    if editor.settings.precision != "fp16" or editor.trait(multiply, Operator) != Operator("*"):
        return None
    for x, gated in (multiply.reads, multiply.reads[::-1]):
        gate = editor.producer(gated, "sigmoid", "hard_sigmoid")
        excite = editor.producer(gate.reads[0], "conv2d") if gate else None
        if not gate or not excite or not (filter := editor.filter(excite)):
            continue
        value, steepness = editor.value(x), abs(editor.attrs(gate).get("slope", 0.25))
        if value.ndim != 4 or value.shape != editor.value(multiply.writes[0]).shape or value.dtype != np.float32:
            continue
        if steepness * filter.gain * _bound(editor, excite.inputs["Input"][0]) <= 2.0**-16:
            bias = np.moveaxis(np.reshape(_bias(filter), [-1, 1, 1, 1]), 0, filter.axis)
            factor = editor.evaluate(gate, {gate.reads[0]: bias})[gated]
            return editor.build([multiply], {multiply.writes[0]: editor[x] * factor})
    return None


def _bias(filter: Filter) -> Array:
    return np.zeros(filter.outputs) if filter.bias is None else filter.bias


def _bound(editor: Editor, name: str) -> float:
    """No element of a tensor is larger, given that convolutions read fp16."""
    relu = editor.producer(name, "relu")
    squeeze = editor.producer(relu.reads[0], Weighted) if relu else None
    if not squeeze or not (filter := editor.filter(squeeze)):
        return _HALF_RANGE[1]
    return filter.gain * _HALF_RANGE[1] + float(np.abs(_bias(filter)).max())
