"""Writes the graph of a model that Paddle itself can define, with no weights. It runs in the exporter's environment.

Usage: export_graph.py MODEL FOLDER
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import paddle
from paddle import nn
from paddle.static import InputSpec

_WIDTH, _HEADS, _LAYERS, _WORDS, _POSITIONS = 768, 12, 12, 18000, 512


class Encoder(nn.Layer):  # type: ignore[misc]
    """A text encoder of ERNIE-base's size. The token 0 is padding, which attention leaves out."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.kinds = (nn.Embedding(rows, _WIDTH) for rows in (_WORDS, _POSITIONS, 2))
        self.norm, self.pooler = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH)
        layer = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, dropout=0, activation="gelu")
        self.layers = nn.TransformerEncoder(layer, _LAYERS)

    def forward(self, input_ids: Any, token_type_ids: Any) -> tuple[Any, Any]:
        places = paddle.cumsum(paddle.ones_like(input_ids), axis=1) - 1
        mask = (input_ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        embedded = self.words(input_ids) + self.positions(places) + self.kinds(token_type_ids)
        states = self.layers(self.norm(embedded), mask)
        return states, paddle.tanh(self.pooler(states[:, 0]))


def main(model: str, folder: Path) -> None:
    if model == "ernie_base":
        net, inputs = Encoder(), [InputSpec([None, None], "int64", name) for name in ("input_ids", "token_type_ids")]
    else:
        net = nn.Sequential(getattr(paddle.vision.models, model)(), nn.Softmax())
        inputs = [InputSpec([None, 3, 224, 224], "float32", "x")]
    net.eval()
    with tempfile.TemporaryDirectory() as scratch:
        paddle.jit.save(paddle.jit.to_static(net, inputs, full_graph=True), f"{scratch}/inference")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"{scratch}/inference.pdmodel", folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
