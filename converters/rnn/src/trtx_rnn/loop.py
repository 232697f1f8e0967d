"""The `rnn` op as one TensorRT loop for each layer, which steps both directions at once."""

from collections.abc import Sequence

import numpy as np

from trtx import Net, Size, Tensor, trt
from trtx_rnn.structure import TOO_LONG, Cell, layers

_FEW_UNITS = 8


def convert_rnn(
    net: Net,
    input: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    hidden_size: int,
) -> tuple[Tensor, list[Tensor]]:
    stack = layers(
        input, pre_state, weight_list, mode=mode, num_layers=num_layers, is_bidirec=is_bidirec, hidden=hidden_size
    )
    directions, (steps, batch, _) = 1 + is_bidirec, input.sizes
    for state in pre_state:
        net.require(net.equal(state.size(1), batch), "PreState and the input differ in batch size")
    valid = None
    if sequence_length is not None:
        times = _by_direction(net, [net.arange(steps, np.int32).reshape([steps, 1, 1])] * directions)
        if sequence_length.value is None:
            net.check(sequence_length < steps + 1, TOO_LONG)
        else:
            net.require(steps >= int(sequence_length.value.max(initial=0)), TOO_LONG)
        valid = times < net.maximum(sequence_length, 0).to(np.int32).reshape([batch, 1])
    x, finals = input, []
    for index, cells in enumerate(stack):
        initial = [state.slice(0, index * directions, directions) if num_layers > 1 else state for state in pre_state]
        y, final = _layer(net, mode, cells, x, initial, valid)
        parts = [y.slice(1, side, 1).reshape([steps, batch, hidden_size]) for side in range(directions)]
        x = net.concat([parts[0], *map(_backwards, parts[1:])], 2)
        finals.append(final)
    return x, [net.concat(states, 0) for states in zip(*finals, strict=True)]


def _backwards(x: Tensor) -> Tensor:
    return x.slice(0, x.size(0) - 1, x.size(0), -1)


def _by_direction(net: Net, sequences: Sequence[Tensor]) -> Tensor:
    """[step, direction, ...], in the order in which each direction meets its elements."""
    return net.stack([sequences[0], *map(_backwards, sequences[1:])], 1)


def _stacked(net: Net, tensors: Sequence[Tensor]) -> Tensor:
    """A constant becomes a layer at once: one that does not fit fp16 must not interrupt a half-made loop."""
    values = [tensor.value for tensor in tensors if tensor.value is not None]
    return net.tensor(net.constant(np.stack(values)).raw) if len(values) == len(tensors) else net.stack(tensors, 0)


def _layer(
    net: Net, mode: str, cells: Sequence[Cell[Tensor]], x: Tensor, initial: Sequence[Tensor], valid: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """The outputs as [step, direction, batch, hidden], and the final states."""
    # A GRU gates its hidden bias, so there it cannot join the projection.
    biases = [cell.input_bias if mode == "GRU" else cell.input_bias + cell.hidden_bias for cell in cells]
    projections = [x @ cell.input_weights.transpose([1, 0]) + bias for cell, bias in zip(cells, biases, strict=True)]
    projected = _by_direction(net, projections)
    weights = _stacked(net, [cell.hidden_weights.transpose([1, 0]) for cell in cells])
    hidden_bias = _stacked(net, [cell.hidden_bias.unsqueeze(0) for cell in cells]) if mode == "GRU" else None
    sizes: list[Size] = [len(cells), x.size(1), weights.size(1)]
    count = net.vector([x.size(0)]).reshape([]).to(np.int32)

    loop = net.raw.add_loop()
    loop.add_trip_limit(count.raw, trt.TripLimit.COUNT)
    # The states are fp32, so that rounding does not build up over the steps.
    recurrences = [loop.add_recurrence(state.to(np.float32).reshape(sizes).raw) for state in initial]
    states = [net.layer(recurrence) for recurrence in recurrences]
    recurrent = _product(net, states[0].to(net.dtype), weights)
    recurrent = recurrent if hidden_bias is None else recurrent + hidden_bias
    current, recurrent = net.layer(loop.add_iterator(projected.raw)).to(np.float32), recurrent.to(np.float32)
    if net.precision == "fp16" and projected.dtype == np.float16:
        recurrent += (current + recurrent) * 0  # the gates would hide an overflow, but they pass NaN on to the results
    stepped = _step(net, mode, current, recurrent, states, sizes)
    output = stepped[0]
    if valid is not None:
        running = net.layer(loop.add_iterator(valid.raw))
        output = net.where(running, output, 0.0)
        stepped = [net.where(running, new, old) for new, old in zip(stepped, states, strict=True)]
    for recurrence, state in zip(recurrences, stepped, strict=True):
        recurrence.set_input(1, state.raw)
    outputs = loop.add_loop_output(output.to(net.dtype).raw, trt.LoopOutput.CONCATENATE, 0)
    outputs.set_input(1, count.raw)
    finals = [net.layer(loop.add_loop_output(state.raw, trt.LoopOutput.LAST_VALUE, 0)) for state in states]
    return net.layer(outputs), finals


def _product(net: Net, state: Tensor, weights: Tensor) -> Tensor:
    """TensorRT-RTX may never finish compiling a loop with a tiny product of one row. Added zeros avoid that."""
    directions, hidden, gates = weights.sizes
    if state.shape[1] == 1 and 0 < weights.shape[1] < _FEW_UNITS:
        state = net.concat([state, net.full([directions, 1, _FEW_UNITS - hidden], 0.0, state.dtype)], 2)
        weights = net.concat([weights, net.full([directions, _FEW_UNITS - hidden, gates], 0.0, state.dtype)], 1)
    return state @ weights


def _step(
    net: Net, mode: str, projected: Tensor, recurrent: Tensor, states: Sequence[Tensor], sizes: Sequence[Size]
) -> list[Tensor]:
    def gate(x: Tensor, index: int) -> Tensor:
        return x.strided([0, 0, index * sizes[2]], sizes, [1, 1, 1])

    def sigmoid(x: Tensor) -> Tensor:
        return net.activation(x, trt.ActivationType.SIGMOID)

    def tanh(x: Tensor) -> Tensor:
        return net.activation(x, trt.ActivationType.TANH)

    total = projected + recurrent
    if mode == "LSTM":
        memory = sigmoid(gate(total, 1)) * states[1] + sigmoid(gate(total, 0)) * tanh(gate(total, 2))
        return [sigmoid(gate(total, 3)) * tanh(memory), memory]
    if mode == "GRU":
        candidate = tanh(gate(projected, 2) + sigmoid(gate(total, 0)) * gate(recurrent, 2))
        return [(states[0] - candidate) * sigmoid(gate(total, 1)) + candidate]
    return [tanh(total) if mode == "RNN_TANH" else net.activation(total, trt.ActivationType.RELU)]
