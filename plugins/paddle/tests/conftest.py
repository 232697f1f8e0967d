"""Writers of small models in both of Paddle's formats."""

import json
import struct
from contextlib import contextmanager

import numpy as np
import pytest

from trtx._cli.main import main
from trtx_paddle._messages import message_class

VAR_TYPES = {"bool": 0, "float32": 5, "int32": 2, "int64": 3, "float8_e4m3fn": 32, "uint32": 37}


class Classic:
    """A protobuf model. An attribute that is a tuple of names is given as variables."""

    def __init__(self, inputs, weights=None):
        self.desc = message_class("ProgramDesc")()
        self.block, self.weights = self.desc.blocks.add(idx=0, parent_idx=-1), weights or {}
        for name, kind in (("feed", 9), ("fetch", 10)):
            self.block.vars.add(name=name.encode(), persistable=True).type.type = kind
        for name, value in self.weights.items():
            self.variable(name, value.shape, value.dtype.name, persistable=True)
        for col, (name, shape) in reversed(list(enumerate(inputs.items()))):  # as Paddle writes them
            self.variable(name, shape)
            self.op("feed", {"X": "feed"}, {"Out": name}, col=col)

    def variable(self, name, shape, dtype="float32", persistable=False):
        type_ = self.block.vars.add(name=name.encode(), persistable=persistable).type
        type_.type, type_.dense.tensor.data_type = 7, VAR_TYPES[dtype]
        type_.dense.tensor.dims.extend(shape)
        return self

    def op(self, type_, inputs, outputs, **attrs):
        op = self.block.ops.add(type=type_.encode())
        for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
            for slot, names in given.items():
                slots.add(parameter=slot.encode(), arguments=names.encode().split())
        for name, value in attrs.items():
            op.attrs.add(name=name.encode(), **self._fields(value))
        return self

    def array(self, name):
        self.block.vars.add(name=name.encode()).type.type = 13
        return self

    @contextmanager
    def holding(self, type_, inputs, outputs, **attrs):
        """An op with a block, into which the ops go meanwhile."""
        outer = self.op(type_, inputs, outputs, **attrs).block
        self.block = self.desc.blocks.add(idx=len(self.desc.blocks), parent_idx=outer.idx)
        outer.ops[-1].attrs.add(name=b"sub_block", type=8, block_idx=self.block.idx)
        yield
        self.block = outer

    def _fields(self, value):
        if isinstance(value, tuple):
            return {"type": 14, "vars_name": [name.encode() for name in value]}
        if isinstance(value, str):
            return {"type": 2, "s": value.encode()}
        kind, field = {bool: (6, "b"), int: (0, "i"), float: (1, "f"), list: (3, "ints")}[type(value)]
        return {"type": kind, field: value}

    def fetch(self, *names):
        for col, name in reversed(list(enumerate(names))):
            self.op("fetch", {"X": name}, {"Out": "fetch"}, col=col)
        return self

    @property
    def graph(self):
        return self.desc.SerializeToString()

    @property
    def params(self):
        return b"".join(self.record(self.weights[name]) for name in sorted(self.weights))

    @staticmethod
    def record(value, lod=(), dims=None):
        desc = message_class("TensorDesc")(data_type=VAR_TYPES[value.dtype.name], dims=dims or value.shape)
        levels = b"".join(struct.pack(f"<{len(level) + 1}Q", 8 * len(level), *level) for level in lod)
        header = struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, desc.ByteSize())
        return header + desc.SerializeToString() + value.tobytes()

    def save(self, folder, graph="model.pdmodel", params="model.pdiparams"):
        folder.mkdir(exist_ok=True)
        (folder / graph).write_bytes(self.graph)
        if params and self.weights:
            (folder / params).write_bytes(self.params)
        return folder


class Json:
    """A Paddle 3 model. Tensors are numbers, and 0 is an operand left out."""

    def __init__(self):
        self.ops, self.count, self.version = [], 0, 4

    def op(self, kind, *operands, shape=(-1, 3), element="f32", results=1, **attrs):
        made = [self._result(shape, element) for _ in range(results)]
        listed = [{"N": name, "AT": self._attribute(name, value)} for name, value in attrs.items()]
        kind = kind if "." in kind else f"1.{kind}"
        self.ops.append({"#": kind, "A": listed, "I": [{"%": number} for number in operands], "O": made})
        return self.count if results == 1 else [result["%"] for result in made]

    @contextmanager
    def region(self, *shapes):
        """Of the last op. It gives its arguments, and the ops go into it meanwhile."""
        outer, self.ops = self.ops, []
        args = [{"#": -one["%"], "TT": one["TT"]} for one in (self._result(shape, "f32") for shape in shapes)]
        outer[-1].setdefault("regions", []).append({"blocks": [{"args": args, "ops": self.ops}]})
        yield [arg["#"] for arg in args]
        self.ops = outer

    def weight(self, name, shape, saved=True):
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": self._result(shape, "f32"), "OA": [int(saved), 0, 1]})
        return self.count

    def full(self, value, dtype="float32"):
        number = self.op("full", shape=[1], value=value, dtype=dtype)
        self.ops[-1]["A"].append({"N": "shape", "AT": {"#": "1.a_intarray", "D": [1]}})
        return number

    def fetch(self, *numbers):
        for col, number in enumerate(numbers):
            self.op("fetch", number, name=f"fetch_name_{col}", col=col)
        return self

    def _result(self, shape, element):
        self.count += 1
        return {"%": self.count, "TT": {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, list(shape), "NCHW", [], 0]}}

    def _attribute(self, name, value):
        if isinstance(value, list):
            return {"#": "0.a_array", "D": [self._attribute("", item) for item in value]}
        if isinstance(value, float) and not np.isfinite(value):
            return {"#": "0.a_f64", "VD": str(value).upper()}
        kind = {bool: "bool", int: "i64", float: "f64", str: "str"}[type(value)]
        return {"#": "1.a_dtype" if name == "dtype" else f"0.a_{kind}", "D": value}

    @property
    def document(self):
        program = {"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": self.ops}]}]}
        return {"base_code": {"magic": "pir", "version": self.version}, "program": program}

    @property
    def graph(self):
        return json.dumps(self.document).encode()


@pytest.fixture(scope="session")
def classic():
    return Classic


@pytest.fixture(scope="session")
def json_model():
    return Json


@pytest.fixture
def affine():
    """y = x @ w + b, with the weights declared out of order, and one that nothing reads."""
    weights = {
        "w": np.arange(6, dtype=np.float32).reshape(3, 2),
        "b": np.array([10, 20], np.float32),
        "Unread": np.array([7], np.int64),
    }
    model = Classic({"x": [-1, 3]}, weights).op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "product"})
    return model.op("elementwise_add", {"X": "product", "Y": "b"}, {"Out": "y"}).fetch("y")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    pytest.importorskip("trtx_deploy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_DEVICE", "simulator")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit_:
            main(line.split())
        captured = capsys.readouterr()
        assert exit_.value.code == status, captured
        return captured

    return run
