"""Merges scales and shifts by constants, and folds them into convolutions and matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtx import Array, Op
from trtx.ext import Affine, Editor, Filter, Moves, Term, Weighted, rewrite

_HALF_MAX = 65504.0
_MODEST = 256.0
"""A factor that moves past other ops is no further from 1 than this, so that what lies between stays in range."""
_LONGEST_PATH = 8
_NO_MATCH = ""


@dataclass(frozen=True)
class _Chain:
    """`result = source * scale + shift`, which `ops` compute. The constants have the source's rank."""

    source: str
    result: str
    scale: Array
    shift: Array
    ops: tuple[Op, ...]

    @property
    def layers(self) -> int:
        return int(self.scales) + int(self.shift.any())

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    def along(self, axis: int, size: int) -> tuple[Array, Array] | None:
        """The scale and the shift as vectors, if they vary along no other axis."""
        if any(values.size != values.shape[axis] for values in (self.scale, self.shift)):
            return None
        return np.broadcast_to(self.scale.ravel(), size), np.broadcast_to(self.shift.ravel(), size)


@rewrite(Affine)
def fold_affine(editor: Editor, op: Op) -> str | None:
    """Each fold returns None if it applied, and else the reason, which is empty if its pattern is not there."""
    if not (first := _affine(editor, op)):
        return None
    if editor.must_be_exact(first.result):
        # A bias that a convolution adds is rounded as it would be afterwards.
        if not first.scales and _into_filter_before(editor, first, only_unbiased=True) is None:
            return None
        return "The last bit of its result can decide a later one, so it is computed as it is written."
    reasons = [_into_filter_before(editor, _joined(editor, first, limit=_HALF_MAX), with_bias=True)]
    chain = _joined(editor, first, limit=4.0 if editor.settings.dtype != np.float32 else 64.0)
    for fold in (_into_filter_before, _before_split, _towards_projection, _into_convolutions_after, _merged):
        if reasons[-1] is None:
            return None
        reasons.append(fold(editor, chain))
    return None if reasons[-1] is None else " ".join(dict.fromkeys(filter(None, reasons))) or None


REWRITES = (fold_affine,)


def _affine(editor: Editor, op: Op) -> _Chain | None:
    trait = editor.trait(op, Affine)
    if not trait or not (form := editor.ask(op, trait.read)):
        return None
    (source,), result = op.inputs[form.source], op.writes[0]
    value = editor.value(source)
    # Below rank 2 there is nothing to fold into, and the op may be arithmetic on sizes.
    if value.dtype != np.float32 or value.ndim < 2 or editor.value(result).shape != value.shape:
        return None
    fits = _largest(form.scale) <= _HALF_MAX and _largest(form.shift) <= _HALF_MAX  # else its neighbours need fp32
    return _Chain(source, result, form.scale, form.shift, (op,)) if fits else None


def _joined(editor: Editor, first: _Chain, *, limit: float) -> _Chain:
    """The op joined with those after it.

    `(x + b) * s` is exact where x is near -b, and `x * s + b * s` is not. So a shift moves only up to `limit`.
    """
    result, scale, shift, ops = first.result, first.scale, first.shift, [*first.ops]
    while (op := editor.only_reader(result, Affine)) and (step := _affine(editor, op)):
        parts = (scale, shift, step.scale, step.shift)
        if np.broadcast(*parts).size > max(part.size for part in parts):
            break
        moved, scaled = shift * step.scale, scale * step.scale
        if _largest(moved) > limit or max(_largest(scaled), _largest(moved + step.shift)) > _HALF_MAX:
            break
        result, scale, shift = step.result, scaled, moved + step.shift
        ops.append(op)
    return _Chain(first.source, result, scale, shift, tuple(ops))


def _scaled(weights: Array, scale: Array) -> Array:
    """Computed in float64, but held in float32, as a model's weights would otherwise take twice their size again."""
    with np.errstate(over="ignore"):
        scaled: Array = np.multiply(weights, scale, out=np.empty(weights.shape, np.float32), casting="same_kind")
    return scaled


def _largest(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _spelled(x: Term, scale: Array, shift: Array) -> Term:
    """The fewest ops for `x * scale + shift`."""
    if scale.size == shift.size == 1:
        return x.op("scale", scale=scale.item(), bias=shift.item())
    x = x * scale if (scale != 1).any() or not shift.any() else x
    return x + shift if shift.any() else x


def _merged(editor: Editor, chain: _Chain) -> str | None:
    if chain.layers >= sum(step.layers for op in chain.ops if (step := _affine(editor, op))):
        return _NO_MATCH
    return editor.build(chain.ops, {chain.result: _spelled(editor[chain.source], chain.scale, chain.shift)})


def _into_filter_before(
    editor: Editor, chain: _Chain, *, with_bias: bool = False, only_unbiased: bool = False
) -> str | None:
    """A convolution takes the scale and the shift. A product has no bias, so the shift stays behind it."""
    op = editor.feeder(chain.source, Weighted)
    if not op or not (filter := editor.filter(op)):
        return _NO_MATCH
    if filter.bias is None and (with_bias or not chain.scales):
        return _NO_MATCH
    if only_unbiased and filter.bias is not None and filter.bias.any():
        return _NO_MATCH
    folded = chain if filter.bias is not None else replace(chain, shift=np.zeros([1] * chain.shift.ndim))
    if not (vectors := folded.along(filter.axis, filter.outputs)):
        first = _affine(editor, chain.ops[0]) if len(chain.ops) > 1 else None
        if first and filter.bias is not None:
            return _into_filter_before(editor, first, with_bias=with_bias)
        return f"Its constants vary along other axes than the channels of {op}."
    scale, shift = vectors
    weights = _scaled(filter.weights, scale.reshape(filter.groups, -1, 1, 1)) if chain.scales else None
    bias = None if filter.bias is None else filter.bias * scale + shift
    largest = 1.0 if weights is None else _largest(weights)
    if largest > _HALF_MAX or (not _stays_normal(largest) if bias is None else _largest(bias) > _HALF_MAX):
        return f"The weights of {op} would then not suit fp16."
    result = editor.refiltered(op, op.inputs[filter.source][0], weights, bias)
    if bias is None and chain.shift.any():
        result = _spelled(result, np.ones(1), chain.shift)
    return editor.build([op, *chain.ops], {chain.result: result})


def _into_convolutions_after(editor: Editor, chain: _Chain) -> str | None:
    """The scale always folds. The shift does not where zeros are padded in after it, and then stays as one add."""
    readers = editor.all_readers(chain.result)
    found = [_reading(editor, op, chain) for op in readers]
    folds = [one for one in found if one]
    if not readers or len(folds) < len(readers):
        return _NO_MATCH
    if _largest(chain.scale) < 1 / _MODEST:
        return "Its input may be too large for the convolutions after it in fp16."
    if any(editor.must_be_exact(op.writes[0]) for op in readers):
        return "The last bit of the next convolution's result can decide a later one."
    x, results = editor[chain.source], {}
    keeps_shift = _largest(chain.shift) > 4 or (chain.shift.any() and any(one.meets_zeros for one, *_ in folds))
    if keeps_shift:
        if not chain.scales or not chain.scale.all() or _largest(chain.shift / chain.scale) > _MODEST:
            return "Its shift is large, or a convolution after it pads, so the shift cannot join a bias."
        x = _spelled(x, np.ones(1), chain.shift / chain.scale)
    for op, (filter, bias, scale, shift) in zip(readers, folds, strict=True):
        weights = _scaled(filter.weights, scale.reshape(filter.groups, 1, -1, 1))
        if not keeps_shift:
            bias = bias + np.einsum("goit,gi->go", filter.weights, shift.reshape(filter.groups, -1)).ravel()
        if not _stays_normal(_largest(weights)) or _largest(bias) > _HALF_MAX:
            return f"The weights of {op} would then not suit fp16."
        results[op.writes[0]] = editor.refiltered(op, x, weights, bias)
    return editor.build([*chain.ops, *readers], results)


def _reading(editor: Editor, op: Op, chain: _Chain) -> tuple[Filter, Array, Array, Array] | None:
    """The filter and the bias of an op that convolves the chain's result, and the chain by input channel."""
    filter = editor.filter(op)
    if not filter or filter.bias is None or not (vectors := chain.along(filter.axis, filter.inputs)):
        return None
    return filter, filter.bias, *vectors


def _stays_normal(largest_weight: float) -> bool:
    """Whether fp16 holds the largest weight, and those well below it at full precision."""
    return 2.0**-10 <= largest_weight <= _HALF_MAX


def _follows_projection(editor: Editor, name: str) -> bool:
    """Whether a product by a matrix and a few scales and shifts, which no other op needs, lead to the tensor."""
    for _ in range(_LONGEST_PATH):
        if not (op := editor.feeder(name, Affine)) or not (step := _affine(editor, op)):
            break
        name = step.source
    op = editor.feeder(name, Weighted)
    return bool(op and (filter := editor.filter(op)) and not filter.taps)


def _before_split(editor: Editor, chain: _Chain) -> str | None:
    """What is done to one part of a split projection is done before the split, where it joins the other parts'."""
    split = editor.feeder(chain.source, "split")
    if not split or len(split.reads) > 1 or not _follows_projection(editor, whole := split.reads[0]):
        return _NO_MATCH
    rank, names = editor.type(whole).ndim, split.outputs["Out"]
    widths, index = [editor.type(name).shape[-1] for name in names], names.index(chain.source)
    if editor.attrs(split)["axis"] % rank < rank - 1 or not (vectors := chain.along(-1, widths[index])):
        return _NO_MATCH
    if not 1 / _MODEST <= _largest(chain.scale) <= _MODEST:
        return "Its scale is too far from 1 to share weights with the other parts of the split."
    margins = (sum(widths[:index]), sum(widths[index + 1 :]))
    changed = _spelled(editor[whole], np.pad(vectors[0], margins, constant_values=1), np.pad(vectors[1], margins))
    parts = editor.call("split", {"X": changed}, **split.attrs).results("Out", len(names))
    results = {chain.result if name == chain.source else name: part for name, part in zip(names, parts, strict=True)}
    return editor.build([split, *chain.ops], results)


def _towards_projection(editor: Editor, chain: _Chain) -> str | None:
    """Attention's scale moves back, past the product with the keys and changes of layout, to the projection."""
    if chain.scale.size > 1 or chain.shift.any() or not 1 / _MODEST <= _largest(chain.scale) < 1:
        return _NO_MATCH
    path: list[Op] = []
    name = chain.source
    while len(path) < _LONGEST_PATH and not _follows_projection(editor, name):
        split = editor.feeder(name, "split")
        if split and _follows_projection(editor, split.reads[0]):
            break
        op = editor.feeder(name, Moves, "matmul", "matmul_v2")
        if not op or not _scales_with_x(editor, op):
            return _NO_MATCH
        path.insert(0, op)
        (name,) = op.inputs["X"]
    if not 0 < len(path) < _LONGEST_PATH:
        return _NO_MATCH
    return editor.build(
        [*path, *chain.ops], {chain.result: _rerouted(editor, path, editor[name].op("scale", scale=chain.scale.item()))}
    )


def _scales_with_x(editor: Editor, op: Op) -> bool:
    """Whether a factor on the one tensor in slot X is a factor on the op's one result."""
    if (
        len(op.inputs.get("X", ())) != 1
        or op.reads.count(op.inputs["X"][0]) > 1
        or sum(map(editor.needed, op.writes)) > 1
    ):
        return False
    floats = [name for name in op.reads if editor.type(name).dtype.kind == "f"]
    return (
        editor.needed(op.writes[0])
        and (len(floats) == 1 or not editor.trait(op, Moves))
        and len(op.outputs.get("Out", ())) == 1
    )


def _rerouted(editor: Editor, path: Sequence[Op], x: Term) -> Term:
    for op in path:
        x = editor.again(op, X=x)
    return x
