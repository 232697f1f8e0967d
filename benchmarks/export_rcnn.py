"""Exports Faster R-CNN and Mask R-CNN with FPN from PaddleDetection's own code, with made-up weights that find boxes.

    pip install paddlepaddle && pip install --no-deps paddledet==2.6.0
    python benchmarks/export_rcnn.py {faster_rcnn,mask_rcnn} FOLDER [--small] [--batch-one]

The layers and thresholds are those of PaddleDetection's `faster_rcnn_r50_fpn` and `mask_rcnn_r50_fpn`.
"""

import argparse
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from functools import partial, partialmethod
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import numpy as np

_LEVELS, _PERIOD = np.array([-3, -1, 1, 3], np.float32), 32749
"""Weights take four values and repeat with this prime period, so that the files compress well."""
_PARTS = ("architectures", "backbones", "heads", "necks", "proposal_generator")
_ONLY_FOR_TRAINING = ("ppdet.core.workspace", "ppdet.modeling.transformers", "six")


@dataclass(frozen=True)
class Scale:
    depth: int
    channels: int
    hidden: int
    classes: int
    proposals: int
    boxes: int
    level_size: int
    """The size of a box that the third level of the pyramid is for."""
    shift: float
    """How far a proposal lies from its anchor, as a share of its size. Made-up features are not smooth, so the noise in
    a large shift of a large box would leave hardly any box with a clear margin."""


FULL = Scale(depth=50, channels=256, hidden=1024, classes=80, proposals=1000, boxes=100, level_size=224, shift=0.03)
SMALL = Scale(depth=18, channels=16, hidden=32, classes=5, proposals=60, boxes=20, level_size=48, shift=0.3)


def _import_only_the_models() -> None:
    """The packages' own `__init__` would import the data loaders, and a dozen libraries for them."""
    spec = importlib.util.find_spec("ppdet")
    if not spec or not spec.origin:
        sys.exit("PaddleDetection is missing: pip install --no-deps paddledet==2.6.0")
    for name in ("", ".core", ".modeling", *(f".modeling.{part}" for part in _PARTS)):
        package = sys.modules[f"ppdet{name}"] = ModuleType(f"ppdet{name}")
        package.__path__ = [str(Path(spec.origin).parent.joinpath(*name.split(".")))]
    for name in _ONLY_FOR_TRAINING:
        sys.modules[name] = MagicMock(register=lambda cls: cls, serializable=lambda cls: cls)


def _index_as_before() -> None:
    """PaddleDetection 2.6 dates from when a single number, such as an index or a counter, had the shape [1]."""
    import paddle

    def item(x: Any, key: Any, *, index: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        found = index(x, tuple(one.reshape([]) if list(getattr(one, "shape", ())) == [1] else one for one in parts))
        return found if found.ndim else found.reshape([1])

    def counter(x: Any, *rest: Any, made: Any = paddle.jit.dy2static.to_static_variable, **options: Any) -> Any:
        return paddle.full([1], x, "int32") if type(x) is int else made(x, *rest, **options)

    paddle.jit.dy2static.convert_operators.to_static_variable = counter
    for tensor in (paddle.Tensor, paddle.static.Variable, *[paddle.pir.Value] * _is_paddle_3()):
        tensor.__getitem__ = partialmethod(item, index=tensor.__getitem__)


def _is_paddle_3() -> bool:
    return not importlib.import_module("paddle").__version__.startswith("2.")


def _adapt_to_paddle_3() -> None:
    """It wants 0-d tensors for numbers and one type in a comparison, and has another way to add an op."""
    import paddle

    def expand(x: Any, shape: Any, expand: Any = paddle.expand) -> Any:
        sizes = (size if isinstance(size, int) else size.reshape([]) for size in shape)
        return expand(x, list(sizes) if isinstance(shape, list) else shape)

    def nms(boxes: Any, scores: Any, *, rois_num: Any, background_label: int, **rules: Any) -> tuple[Any, Any, None]:
        limits = (rules[name] for name in ("score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized"))
        rows, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, rois_num, *limits, 1.0, background_label)
        return rows, counts, None

    paddle.expand = paddle.Tensor.expand = expand
    paddle.pir.Value.__lt__ = lambda x, y: paddle.less_than(x, paddle.to_tensor(y).astype(x.dtype))
    paddle.Tensor.__index__ = paddle.Tensor.item
    vars(importlib.import_module("ppdet.modeling.ops"))["multiclass_nms"] = nms


def _part(name: str, *arguments: Any, **options: Any) -> Any:
    module, _, cls = name.rpartition(".")
    return getattr(importlib.import_module(f"ppdet.modeling.{module}"), cls)(*arguments, **options)


def detector(scale: Scale, *, masks: bool, batch_one: bool) -> Any:
    channels, classes, mode = scale.channels, scale.classes, {"export_onnx": batch_one}
    backbone = _part("backbones.resnet.ResNet", scale.depth, norm_type="bn", freeze_at=0, return_idx=[0, 1, 2, 3])
    strides = [4, 8, 16, 32, 64]
    anchors = {"anchor_sizes": [[stride * scale.level_size // 28] for stride in strides], "strides": strides}
    limits = dict.fromkeys(("pre_nms_top_n", "post_nms_top_n"), scale.proposals)
    proposals = {"min_size": 0.0, "nms_thresh": 0.7, **limits}
    align = {"spatial_scale": [1 / stride for stride in strides], "aligned": True, "canonical_size": scale.level_size}
    hidden = _part("heads.bbox_head.TwoFCHead", channels, scale.hidden, 7)
    nms = _part("layers.MultiClassNMS", score_threshold=0.05, keep_top_k=scale.boxes, nms_threshold=0.5)
    decode = _part("layers.RCNNBox", num_classes=classes, **mode)
    parts = {
        "backbone": backbone,
        "neck": _part("necks.fpn.FPN", [shape.channels for shape in backbone.out_shape], channels),
        "rpn_head": _part("proposal_generator.rpn_head.RPNHead", anchors, None, None, proposals, channels, **mode),
        "bbox_head": _part(
            "heads.bbox_head.BBoxHead", hidden, scale.hidden, {**align, "resolution": 7}, num_classes=classes
        ),
        "bbox_post_process": _part("post_process.BBoxPostProcess", classes, decode, nms, **mode),
    }
    if not masks:
        return _part("architectures.faster_rcnn.FasterRCNN", **parts)
    features = _part("heads.mask_head.MaskFeat", channels, channels)
    head = _part("heads.mask_head.MaskHead", features, {**align, "resolution": 14}, num_classes=classes, **mode)
    paste = _part("post_process.MaskPostProcess", **mode)
    return _part("architectures.mask_rcnn.MaskRCNN", **parts, mask_head=head, mask_post_process=paste)


def sample_inputs(height: int, width: int, seed: int = 0, batch: int = 1) -> dict[str, Any]:
    """Images of smooth patches and noise, as if they had been enlarged by a quarter."""
    rng = np.random.default_rng(seed)
    patches = rng.normal(size=(batch, 3, height // 16, width // 16)).repeat(16, 2).repeat(16, 3)
    image = 0.8 * patches + 0.6 * rng.normal(size=patches.shape)
    beside = {"im_shape": np.tile([height, width], (batch, 1)), "scale_factor": np.full((batch, 2), 1.25)}
    return {name: array.astype(np.float32) for name, array in {"image": image, **beside}.items()}


def seed_weights(model: Any, scale: Scale) -> None:
    """Run the model once, and scale each layer to what arrives there. Scores spread out, and boxes move a little."""
    import paddle

    rng, fitted = np.random.default_rng(0), set()
    spreads = {"rpn_rois_score": 2.0, "rpn_rois_delta": scale.shift, "bbox_score": 2.0, "mask_fcn_logits": 3.0}

    def fit(name: str, layer: Any, inputs: Any) -> None:
        if name not in fitted:
            fitted.add(name)
            layer.weight.set_value(np.resize(rng.choice(_LEVELS, _PERIOD), layer.weight.shape))
            result = layer.forward(*inputs).numpy()
            means = result.mean((0, *range(2, result.ndim)), keepdims=True) * (layer.bias is not None)
            gain = np.float32(spreads.get(name.rpartition(".")[2], 1.0) / np.sqrt(np.mean((result - means) ** 2)))
            layer.weight.set_value(layer.weight.numpy() * gain)
            if layer.bias is not None:
                bias = -gain * means.ravel().astype(np.float32)
                bias[-1] += name.endswith("bbox_score") * (4 + np.log(scale.classes))  # most proposals are background
                layer.bias.set_value(bias)

    def measure(name: str, layer: Any, inputs: Any) -> None:
        """As training would leave a batch norm. A block adds little to its shortcut, or errors would grow in each."""
        values, last = inputs[0].numpy(), "branch2c" if scale.depth >= 50 else "branch2b"
        layer._mean.set_value(values.mean((0, 2, 3)))
        layer._variance.set_value(values.var((0, 2, 3)))
        layer.weight.set_value(np.full(layer.weight.shape, 0.2 if last in name else 1, np.float32))

    fits = {
        paddle.nn.BatchNorm2D: measure,
        **dict.fromkeys((paddle.nn.Conv2D, paddle.nn.Conv2DTranspose, paddle.nn.Linear), fit),
    }
    hooks = [
        layer.register_forward_pre_hook(partial(fits[type(layer)], name))
        for name, layer in model.named_sublayers()
        if type(layer) in fits
    ]
    with paddle.no_grad():
        side = 32 * (scale.level_size // 16 + 1)
        model({name: paddle.to_tensor(array) for name, array in sample_inputs(side, side).items()})
    for hook in hooks:
        hook.remove()


def export(name: str, folder: Path, scale: Scale, *, batch_one: bool) -> None:
    import paddle

    _import_only_the_models()
    _index_as_before()
    if _is_paddle_3():
        _adapt_to_paddle_3()
    model = detector(scale, masks=name == "mask_rcnn", batch_one=batch_one)
    model.eval()
    seed_weights(model, scale)
    shapes = {"image": [None, 3, None, None], "im_shape": [None, 2], "scale_factor": [None, 2]}
    spec = {name: paddle.static.InputSpec(shape, name=name) for name, shape in shapes.items()}
    paddle.jit.save(paddle.jit.to_static(model, input_spec=[spec], full_graph=True), str(folder / "inference"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["faster_rcnn", "mask_rcnn"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="with ResNet-18, narrow heads and few boxes")
    parser.add_argument("--batch-one", action="store_true", help="PaddleDetection's `export_onnx` form, with no loops")
    options = parser.parse_args()
    export(options.name, options.folder, SMALL if options.small else FULL, batch_one=options.batch_one)
