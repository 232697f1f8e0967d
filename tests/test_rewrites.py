"""That the rewrites fire where they should, and only there. `cases/rewrites.toml` checks their results."""

from collections import Counter
from pathlib import Path

import pytest

from trtx.ext import Settings, plan, prepare, read_cases

CASES = read_cases(Path(__file__).parent.parent / "cases" / "rewrites.toml")

# For each row of a case's matrix: the convolutions and matrix products left, and the elementwise layers.
LEFT = {
    "fold-after-convolution": [(1, 0), (1, 1)],
    "fold-along-the-channels-only": [(1, 0), (1, 1), (1, 1), (1, 1), (1, 1)],
    "fold-keeps-what-others-need": [(1, 0), (2, 0), (2, 2), (2, 3)],
    "fold-before-convolutions": [(2, 0), (2, 1), (2, 1), (2, 1)],
    "fold-keeps-a-large-mean-exact": [(1, 1)],
    "fold-a-variance-beyond-fp16": [(1, 0)],
    "merge-scales-and-shifts": [(0, 2), (0, 4)],
    "fold-after-matmul": [(1, 1), (1, 1), (1, 1), (1, 2)],
    "attention": [(3, 1), (3, 3)],
    "dead-gate": [(1, 0), (1, 6)],
    "merge-pointwise-convolution": [(1, 0), (2, 0), (2, 0), (2, 0)],
}


def networks(name):
    """For each row, the engine and its layers, which live only as long as it does."""
    for prepared in (prepare(case) for case in CASES if case.name == name):
        shapes = {name: x.shape for name, x in prepared.feeds[0].items()}
        settings = Settings.of(prepared.graph, precision="fp16", shapes=shapes)
        (engine,) = plan(prepared.graph, settings, checked=False).engines
        network = engine.network.raw
        yield engine, [network.get_layer(index) for index in range(network.num_layers)]


def layers_by_row(name):
    return [Counter(layer.type.name for layer in layers) for _, layers in networks(name)]


@pytest.mark.parametrize("name", LEFT)
def test_the_layers_that_are_left(name):
    heavy = ("CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY")
    assert [(sum(row[kind] for kind in heavy), row["ELEMENTWISE"]) for row in layers_by_row(name)] == LEFT[name]


def test_a_stem_is_gathered_into_blocks_where_they_fit():
    assert [row["SHUFFLE"] > 0 for row in layers_by_row("stem-in-blocks")] == [True] * 4 + [False] * 2


def test_transposed_convolutions_whose_windows_just_touch_are_replaced():
    assert [row["DECONVOLUTION"] for row in layers_by_row("upsample-last")] == [0, 0, 1, 2]


def test_channels_are_padded_only_across_an_elementwise_activation():
    widths = [
        next(layer.get_output(0).shape[1] for layer in layers if layer.type.name == "CONVOLUTION")
        for _, layers in networks("pad-channels")
    ]
    assert widths == [16, 16, 10]


def test_only_a_swap_of_the_last_two_axes_becomes_a_flag():
    assert [row["SHUFFLE"] for row in layers_by_row("transpose-before-matmul")] == [0, 2]
