"""Small programs for `trtx scan`. Their numbers are multiples of a quarter, so no test depends on rounding."""

from collections.abc import Callable, Sequence

import numpy as np

from trtx import Draw, Op, Region

Example = dict[str, object]


def _op(type_: str, result: str, x: str | Sequence[str], y: str = "", **attrs: object) -> Op:
    return Op(type_, {"X": x, "Y": y}, {"Out": result}, attrs)


def _start(draw: Draw) -> tuple[Example, list[Op]]:
    """The tensors x and y, of one shape."""
    x = draw.tensor([draw.size(1, 3), draw.size(2, 5)], low=-4, high=4, step=0.25)
    return {"x": x}, [_op("scale", "y", "x", scale=-1.0, bias=0.5)]


def _change(draw: Draw, source: str, result: str) -> Op:
    return draw.choice(
        _op("elementwise_add", result, source, "y"),
        _op("scale", result, source, scale=-0.5, bias=1.0),
        _op("elementwise_max", result, source, "y"),
    )


def _length(result: str) -> list[Op]:
    """Of the last axis of x."""
    sizes = Op("shape", {"Input": "x"}, {"Out": "sizes"}, {"dtype": 3})
    return [sizes, Op("slice", {"Input": "sizes"}, {"Out": result}, {"axes": [0], "starts": [1], "ends": [2]})]


def _branch(condition: str, result: str, then: Op, otherwise: Op | str) -> Op:
    other = (
        Region.of((), (), [otherwise]) if isinstance(otherwise, str) else Region.of((), [otherwise], otherwise.writes)
    )
    return Op(
        "if", {"Cond": condition}, {"Out": result}, {}, {"then": Region.of((), [then], then.writes), "otherwise": other}
    )


def _loop(draw: Draw, example: Example, state: dict[str, tuple[str, str, str]], body: list[Op], least: int) -> list[Op]:
    """`state` has the name of each tensor in the body, and its first, next and last name. `turn` counts from 0."""
    example["zero"], ops = np.zeros(1, np.int64), list[Op]()
    if draw.boolean():
        ops += _length("count")
    else:
        example["count"] = draw.choice(draw.tensor, draw.weight)([1], "int64", low=least, high=4)
    state = {"turn": ("zero", "next_turn", "turns"), **state}
    first, following, last = zip(*state.values(), strict=True)
    counting = [_op("scale", "next_turn", "turn", bias=1.0), _op("less_than", "goes_on", "next_turn", "count")]
    region = Region.of(list(state), [*counting, *body], ["goes_on", *following])
    loop = Op("while", {"Condition": "starts", "X": first}, {"Out": last}, {}, {"body": region})
    return [*ops, _op("less_than", "starts", "zero", "count"), loop]


def branching(draw: Draw) -> Example:
    example, ops = _start(draw)
    if draw.boolean():
        example["limit"] = np.array([draw.integer(1, 5)])
        ops += [*_length("length"), _op("greater_than", "cond", "length", "limit")]
    else:
        example["cond"] = draw.tensor(draw.choice([], [1]), "bool")
    others: list[Op | str] = [_op("scale", "b", "y", scale=2.0), "x", _op("concat", "b", ["x", "y"], axis=1)]
    otherwise = draw.choice(*others)
    return {**example, "ops": [*ops, _branch("cond", "out", _change(draw, "x", "a"), otherwise)]}


def looping(draw: Draw) -> Example:
    example, ops = _start(draw)
    example["two"] = np.array([2])
    slots = {"Input": "now", "ValueTensor": "row", "StartsTensorList": "turn", "EndsTensorList": "next_turn"}
    row = Op("set_value", slots, {"Out": "next"}, {"axes": [1], "steps": [1], "decrease_axes": [1]})
    body = draw.choice(
        [_change(draw, "now", "next")],
        [_op("reduce_max", "largest", "now", dim=[1]), _op("scale", "row", "largest", bias=1.0), row],
        [_op("less_than", "early", "turn", "two"), _branch("early", "next", _change(draw, "now", "changed"), "now")],
        [_op("concat", "next", ["now", "y"], axis=1)],
    )
    ops += _loop(draw, example, {"now": ("x", "next", "out")}, body, least=0)
    return {**example, "ops": ops}


def _appended(array: str, item: str, result: str) -> list[Op]:
    write = Op("write_to_array", {"Array": array, "X": item, "I": f"{result}_place"}, {"Out": result})
    return [_op("lod_array_length", f"{result}_place", array), write]


def _with_array(use: Callable[[Draw, Example], list[Op]]) -> Callable[[Draw], Example]:
    """The tensor array `array` has three elements or more."""

    def describe(draw: Draw) -> Example:
        example, ops = _start(draw)
        ops += [
            Op("create_array", {}, {"Out": "empty"}),
            *_appended("empty", "x", "one"),
            *_appended("one", "y", "two"),
        ]
        if draw.boolean():
            state = {"now": ("x", "next", "last"), "items": ("two", "more", "array")}
            body = [_change(draw, "now", "next"), *_appended("items", "next", "more")]
            ops += _loop(draw, example, state, body, least=1)
        else:
            ops += [_change(draw, "x", "third"), *_appended("two", "third", "array")]
        ops += use(draw, example)
        return {**example, "ops": ops}

    return describe


def _joined(draw: Draw, array: str) -> Op:
    attrs = {"axis": draw.axis(2), "use_stack": draw.boolean()}
    return Op("tensor_array_to_tensor", {"X": array}, {"Out": "out", "OutIndex": "sizes_out"}, attrs)


def _index(draw: Draw, low: int, high: int) -> object:
    return draw.choice(draw.weight, draw.tensor)([1], "int64", low=low, high=high)


@_with_array
def listing(draw: Draw, example: Example) -> list[Op]:
    return [_joined(draw, "array")]


@_with_array
def replacing(draw: Draw, example: Example) -> list[Op]:
    example["place"] = _index(draw, 0, 3)
    return [Op("write_to_array", {"Array": "array", "X": "y", "I": "place"}, {"Out": "new"}), _joined(draw, "new")]


@_with_array
def reading(draw: Draw, example: Example) -> list[Op]:
    example["place"] = _index(draw, -3, 2)
    return [Op("read_from_array", {"X": "array", "I": "place"}, {"Out": "out"})]


@_with_array
def slicing(draw: Draw, example: Example) -> list[Op]:
    example["start"], example["end"] = _index(draw, 0, 1), np.array([draw.choice(2, -1, 100)])
    return [Op("slice_array", {"X": "array", "Start": "start", "End": "end"}, {"Out": "part"}), _joined(draw, "part")]


@_with_array
def popping(draw: Draw, example: Example) -> list[Op]:
    pop = Op("array_pop", {"X": "array"}, {"Array": "rest", "Out": "item"}, {"index": draw.choice(-1, 0, 1, -2)})
    return [pop, *_appended("rest", "item", "turned"), _joined(draw, "turned")]
