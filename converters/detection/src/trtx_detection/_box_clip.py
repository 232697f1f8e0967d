"""box_clip: boxes cut to the image as it was before it was resized."""

import math

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt

_ONE_IMAGE = "ImInfo must be one row of height, width and scale: several images need LoD tensors, which trtx lacks"
_NO_BOXES = "the input's last size must be a multiple of 4"


def box_clip_reference(input: Array, im_info: Array) -> Array:
    if im_info.shape != (1, 3):
        raise ValueError(_ONE_IMAGE)
    if not input.ndim or input.shape[-1] % 4:
        raise ValueError(_NO_BOXES)
    limits = np.floor(im_info[0, [1, 0]] / im_info[0, 2] + 0.5) - 1
    clipped: Array = np.maximum(np.minimum(input.reshape(-1, 2), limits), 0)
    return clipped.reshape(input.shape)


def _examples(draw: Draw) -> dict[str, object]:
    info = [[draw.integer(5, 40), draw.integer(5, 40), draw.choice(1.0, 2.0, 0.75)]]
    boxes = draw.tensor([*draw.shape(1, 2), 4], low=-10, high=50)
    return {"input": boxes, "im_info": np.array(info, np.float32)}


@converter(
    "box_clip",
    reference=box_clip_reference,
    outputs=("Output",),
    wide=("Input", "ImInfo", "Output"),
    examples=_examples,
    limits="It takes one image, since Paddle needs LoD tensors to tell several apart.",
)
def box_clip(net: Net, boxes: Tensor, im_info: Tensor) -> Tensor:
    net.require(im_info.ndim == 2 and net.equal(im_info.size(0), 1) & net.equal(im_info.size(1), 3), _ONE_IMAGE)
    net.require(boxes.ndim > 0 and net.equal(boxes.size(-1) % 4, 0), _NO_BOXES)
    sides = net.gather(im_info, np.array([1, 0]), 1) / net.gather(im_info, np.array([2]), 1)
    limits = net.unary(sides + 0.5, trt.UnaryOperation.FLOOR) - 1
    points = boxes.reshape([math.prod(boxes.sizes) // 2, 2])
    return net.maximum(net.minimum(points, limits), 0.0).reshape(boxes.sizes)
