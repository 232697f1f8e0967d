"""A convolution of a colour image, which leaves half of each group of lanes free for better use."""

import math
from dataclasses import replace

import numpy as np

from trtx.ext import forms, round_filter
from trtx_fused.nodes import GROUP, Dense, Paired, Refined, pieces
from trtx_fused.sizes import Sizes

_FEW_TAPS = 9


def as_stem(node: Dense, sizes: Sizes) -> Dense:
    """Any other product is returned as it is."""
    window = node.window
    if len(node.weights) > 1 or node.inputs.max() >= GROUP // 2 or not node.sources[0].is_given:
        return node
    if math.prod(window.sizes) <= _FEW_TAPS:
        return _refined(node)
    return _on_pairs(node, sizes) if not window.strides[1] % 2 and window.dilations[1] == 1 else node


def _refined(node: Dense) -> Dense:
    """All pixels of a plain background are rounded alike, and a network can magnify that more than any later error."""
    refined = Refined(node.op, node.sources[0].extent, GROUP, node.sources)
    weights = round_filter(node.weights[0], np.float16).astype(np.float32)[None]
    inputs = np.concatenate([node.inputs, node.inputs + 4])
    return replace(node, sources=(refined,), weights=np.concatenate([weights, weights], 2), inputs=inputs)


def _on_pairs(node: Dense, sizes: Sizes) -> Dense:
    """With two pixels in each group there is about half as much to do."""
    source, window = node.sources[0], node.window
    (rows, columns), lead = window.sizes, window.before[1] % 2
    width = sizes.linear((Paired, source.extent.w), source.extent.w, 1, 1, 2)
    paired = Paired(node.op, source.extent._replace(w=width), GROUP, (source,))
    _, outputs, inputs, _ = node.weights.shape
    weights = node.weights.reshape(outputs, inputs, rows, columns)
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 0), (lead, (lead + columns) % 2)])
    weights = weights.reshape(outputs, inputs, rows, -1, 2).transpose(0, 4, 1, 2, 3)
    before, after = ((high, pieces(wide, 2)) for high, wide in (window.before, window.after))
    strides = window.strides[0], window.strides[1] // 2
    window = forms.Window(weights.shape[3:], strides, window.dilations, before, after)
    weights, lanes = weights.reshape(1, outputs, 2 * inputs, -1), np.concatenate([node.inputs, node.inputs + 4])
    return replace(node, sources=(paired,), window=window, weights=weights, inputs=lanes)
