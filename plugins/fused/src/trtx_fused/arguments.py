"""The parameters of a kernel. They are numbered as they are met, so that blocks that are alike share one source."""

from collections.abc import Hashable

from trtx_fused.nodes import Constant, Dense, Depthwise, Input, Node, Pick, Total
from trtx_fused.sizes import Size
from trtx_fused.weights import Packing


class Arguments:
    """`listed` has the kind of each, such as "size", and what it stands for."""

    def __init__(self) -> None:
        self.listed: list[tuple[str, Hashable]] = []
        self.declared: list[str] = []
        self.inputs: list[Input] = []

    def _name(self, kind: str, what: Hashable, type_: str, *, shared: bool = True) -> str:
        if not shared or (kind, what) not in self.listed:
            self.declared.append(f"{type_} {kind}{len(self.listed)}")
            self.listed.append((kind, what))
            return f"{kind}{len(self.listed) - 1}"
        return f"{kind}{self.listed.index((kind, what))}"

    def size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else self._name("size", size, "int")

    def number(self, value: float) -> str:
        return self._name("number", value, "float", shared=False)

    def tensor(self, name: str, element: str) -> str:
        return self._name("tensor", name, f"{element}*")

    def input(self, node: Input, element: str) -> str:
        if node.values is not None:
            return self._name("weights", Packing(node), f"const {element}*")
        self.inputs.append(node)
        return self.tensor(node.name, f"const {element}")

    def kept(self, node: Node) -> str:
        return self._name("kept", node, "long long*" if isinstance(node, Total) else "half*")

    def constant(self, node: Constant) -> str:
        return self._name("weights", Packing(node), "const float*")

    def table(self, node: Pick) -> str:
        return self._name("weights", Packing(node), "const int*")

    def weights(self, node: Dense | Depthwise) -> str:
        element = "Pack<pair, 4>" if isinstance(node, Dense) else "float" if node.in_float else "half"
        return self._name("weights", Packing(node), f"const {element}*")

    def panels(self, node: Dense) -> str:
        return self._name("weights", Packing(node, panels=True), "const half*")

    def status(self) -> str:
        return self._name("status", None, "int*")

    def launch(self, what: str) -> str:
        """The launch's number for the status word, or whether it waits for the launch before."""
        return self._name(what, None, "int")
