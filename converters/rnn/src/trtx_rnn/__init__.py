"""Recurrent networks: LSTM, GRU and simple RNN, and the decoding of their tags."""

from pathlib import Path

from trtx import Converter, Draw, converter, hookimpl
from trtx.ext import Apart, Peak, Smooth
from trtx_rnn.loop import convert_rnn
from trtx_rnn.peaks import rnn_peak
from trtx_rnn.reference import rnn_reference
from trtx_rnn.structure import GATES
from trtx_rnn.viterbi import viterbi_decode


def _example(draw: Draw) -> dict[str, object]:
    mode, num_layers, directions = draw.choice(*GATES), draw.integer(1, 2), draw.integer(1, 2)
    features, hidden, steps, batch = draw.integer(1, 5), draw.integer(1, 5), draw.size(1, 5), draw.size(1, 3)
    lengths = None
    if draw.boolean():
        steps = draw.integer(1, 5)
        lengths = draw.tensor([batch], "int32", low=1, high=steps)
    cells, gates = num_layers * directions, GATES[mode] * hidden
    widths = [features if cell < directions else directions * hidden for cell in range(cells)]
    matrices = [[gates, columns] for width in widths for columns in (width, hidden)]
    weight = draw.choice(draw.weight, draw.tensor)  # an LSTM with constant weights may run as a kernel, not as the loop
    return {
        "input": draw.tensor([steps, batch, features], low=-1, high=1),
        "pre_state": [draw.tensor([cells, batch, hidden], low=-1, high=1) for _ in range(1 + (mode == "LSTM"))],
        "weight_list": [weight(shape, low=-0.4, high=0.4) for shape in [*matrices, *[[gates]] * len(matrices)]],
        "sequence_length": lengths,
        "mode": mode,
        "num_layers": num_layers,
        "is_bidirec": directions == 2,
        "input_size": features,
        "hidden_size": hidden,
        "is_test": True,
    }


rnn = converter(
    "rnn",
    reference=rnn_reference,
    outputs=("Out", "State"),
    ignores=("DropoutState", "Reserve"),
    examples=_example,
    numerics="heavy",
    traits=[Smooth(), Peak(rnn_peak), Apart(lambda *inputs: {"Input": [1], "PreState": [1], "SequenceLength": [0]})],
)(convert_rnn)


@hookimpl
def trtx_converters() -> list[Converter]:
    return [rnn, viterbi_decode]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
