"""einsum, as transposes, sums and matrix products. TensorRT's own layer lacks ellipses and repeated labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Carries
from trtx_linear.products import operand, product, volume, widened

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Axes under an ellipsis are numbered from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = [*left.split(","), right]
    matches = [match for text in texts if (match := _TERM.fullmatch(text))]
    if not len(matches) == len(texts) == len(ranks) + 1:
        raise ValueError(f"{equation!r} is no equation of {len(ranks)} operands")
    *terms, last = matches
    inputs, hidden = [], 0
    for term, rank in zip(terms, ranks, strict=True):
        count = rank - len(term[1] + term[3])
        if count < 0 or (count and not term[2]):
            raise ValueError(f"the labels {term[0]!r} do not fit an operand of rank {rank}")
        inputs.append([*term[1], *map(str, range(-count, 0)), *term[3]])
        hidden = max(hidden, count)
    ellipsis = list(map(str, range(-hidden, 0)))
    if not arrow:
        return inputs, [*ellipsis, *sorted(label for label in left if label.isalpha() and left.count(label) == 1)]
    output = [*last[1], *(ellipsis if last[2] else ()), *last[3]]
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise ValueError(f"each label of the result of {equation!r} must appear once there, and in an operand")
    return inputs, output


def einsum_reference(operands: list[Array], *, equation: str) -> Array:
    inputs, output = _parse(equation, [x.ndim for x in operands])
    number = sorted(set().union(*inputs)).index
    pairs = [item for x, labels in zip(operands, inputs, strict=True) for item in (widened(x), [*map(number, labels)])]
    return np.asarray(np.einsum(*pairs, [*map(number, output)], optimize=True), operands[0].dtype)


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of labels."""
        tensor = self.tensor.transpose([self.labels.index(label) for group in groups for label in group])
        if all(len(group) == 1 for group in groups):
            return tensor
        return tensor.reshape([volume([self.tensor.size(self.labels.index(x)) for x in group]) for group in groups])

    def without_repeats(self, net: Net) -> "_Term":
        for label in self.labels:
            if self.labels.count(label) > 1:
                first = self.labels.index(label)
                pair = [first, self.labels.index(label, first + 1)]
                rest = [axis for axis in range(len(self.labels)) if axis not in pair]
                size = self.tensor.size(first)
                net.require(net.equal(size, self.tensor.size(pair[1])), f"the axes labelled {label} differ in size")
                flat = self.tensor.transpose(rest + pair).reshape([*map(self.tensor.size, rest), size * size])
                labels = [*(self.labels[axis] for axis in rest), label]
                return _Term(flat.slice(-1, 0, size, size + 1), labels).without_repeats(net)
        return self

    def summed(self, net: Net, kept: set[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        wide = self.tensor.to(np.float32) if self.tensor.is_float else self.tensor
        total = net.reduce(wide, trt.ReduceOperation.SUM, axes).to(self.tensor.dtype)
        return _Term(total, [label for label in self.labels if label in kept])


def _contract(net: Net, a: _Term, b: _Term, later: set[str]) -> _Term:
    a_sizes, b_sizes = (dict(zip(term.labels, term.tensor.sizes, strict=True)) for term in (a, b))
    # Where a size of 1 broadcasts along a summed label, each side can be summed by itself.
    shared = {x for x in a.labels if x in b.labels and (a_sizes[x] == 1) == (b_sizes[x] == 1)}
    a, b = a.summed(net, later | shared), b.summed(net, later | shared)
    stack = [label for label in a.labels if label in b.labels and label in later]
    inner = [label for label in a.labels if label in b.labels and label not in later]
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]
    singles = [[label] for label in stack]
    left, right = a.arranged(*singles, rows, inner), b.arranged(*singles, inner, columns)
    result = product(net, left, right) if inner else left * right
    if len(rows) != 1 or len(columns) != 1:
        result = result.reshape([*result.sizes[:-2], *(a_sizes[x] for x in rows), *(b_sizes[x] for x in columns)])
    return _Term(result, stack + rows + columns)


def _example(draw: Draw) -> dict[str, object]:
    sizes = {label: draw.size(1, 4) for label in "abcd"}
    terms = [["abcd"[i] for i in draw.permutation(4)[: draw.integer(1, 3)]] for _ in range(draw.integer(1, 2))]
    if draw.integer(0, 3) == 3:
        terms[0].append(terms[0][0])
    used = sorted(set().union(*terms))
    output = [used[index] for index in draw.permutation(len(used))[: draw.integer(0, len(used))]]
    stack = draw.shape(0, 1)
    dots = "..." * len(stack)
    equation = ",".join(dots + "".join(term) for term in terms) + "->" + dots + "".join(output)
    return {"operands": [operand(draw, [*stack, *(sizes[x] for x in term)]) for term in terms], "equation": equation}


def _kept(operands: list[TensorType], *, equation: str) -> dict[str, list[int]]:
    """An axis counts only if it is kept in every operand in which it varies."""
    inputs, output = _parse(equation, [x.ndim for x in operands])
    lost = {
        axis
        for x, labels in zip(operands, inputs, strict=True)
        for axis, label in enumerate(labels)
        if x.shape[axis] < 0 and (label not in output or labels.count(label) > 1)
    }
    return {"Operands": [axis for axis in range(min(x.ndim for x in operands)) if axis not in lost]}


@converter(
    "einsum",
    reference=einsum_reference,
    ignores=("InnerCache", "XShape"),
    examples=_example,
    numerics="heavy",
    traits=[Carries(keeps_all=False), Apart(_kept)],
)
def einsum(net: Net, operands: list[Tensor], *, equation: str) -> Tensor:
    inputs, output = _parse(equation, [x.ndim for x in operands])
    result, *others = (_Term(x, labels).without_repeats(net) for x, labels in zip(operands, inputs, strict=True))
    for index, term in enumerate(others):
        result = _contract(net, result, term, set(output).union(*inputs[index + 2 :]))
    return result.summed(net, set(output)).arranged(*([label] for label in output))
