"""Convolutions, norms, pooling, resizing and recurrent layers."""

import paddle
import paddle.nn.functional as F
from paddle import nn

IMAGE, NHWC, VOLUME, SEQUENCE = "n,4,h,w", "n,h,w,4", "n,4,t,h,6", "n,t,6"


class Recurrent(nn.Layer):
    """With a first state and a length for each sequence."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 5, direction="bidirect")

    def forward(self, x, state, lengths):
        return self.lstm(x, (state, state * 0.5), lengths)


class Cells(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells = nn.LayerList([nn.LSTMCell(6, 5), nn.GRUCell(6, 5), nn.SimpleRNNCell(6, 5)])

    def forward(self, x):
        return [cell(x)[0] for cell in self.cells]


class SharedNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2D(4)

    def forward(self, x):
        return self.norm(self.norm(x) * 2)


def resized(mode):
    corners = [False] if mode == "nearest" else [False, True]
    return lambda x: [
        F.interpolate(x, mode=mode, align_corners=aligned, **size)
        for size in ({"size": [5, 21]}, {"scale_factor": 2}, {"scale_factor": [0.5, 1.5]})
        for aligned in corners
    ]


def conv_like(x):
    return F.conv2d_transpose(x, paddle.ones([4, 2, 3, 3]), stride=2, padding=1, output_size=paddle.shape(x)[2:] * 2)


def resize_like(x, y):
    h, w = y.shape[2:]
    return F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"), F.interpolate(x, [h, w * 2], mode="nearest")


class Buffers(nn.Layer):
    """Tensors that are saved though they are not parameters, and a parameter that is never read."""

    def __init__(self):
        super().__init__()
        self.plain, self.unread = paddle.arange(6.0), self.create_parameter([2])
        self.register_buffer("order", paddle.to_tensor([2, 0]))
        self.register_buffer("gain", paddle.to_tensor(0.5), persistable=False)

    def forward(self, x):
        return paddle.gather(x * self.gain + self.plain, self.order, 2)


PROGRAMS = {
    "conv2d": (
        lambda: [
            nn.Conv2D(4, 6, 3, padding=1), nn.Conv2D(4, 6, (3, 2), (2, 1), [1, 0, 2, 1], groups=2, bias_attr=False),
            nn.Conv2D(4, 2, 3, 2, "SAME"), nn.Conv2D(4, 2, 3, padding="VALID", dilation=2),
            nn.Conv2D(4, 2, 3, padding=1, padding_mode="reflect"),
        ],
        IMAGE,
    ),
    "depthwise": (lambda: [nn.Conv2D(4, 4, 3, 2, 1, groups=4), nn.Conv2D(4, 8, 3, groups=4)], IMAGE),
    "conv_nhwc": (
        lambda: [
            nn.Conv2D(4, 6, 3, 2, 1, data_format="NHWC"), nn.Conv2D(4, 4, 3, groups=4, data_format="NHWC"),
            nn.Conv2DTranspose(4, 2, 2, 2, data_format="NHWC"),
        ],
        NHWC,
    ),
    "conv_transpose": (
        lambda: [
            nn.Conv2DTranspose(4, 2, 3, 2, 1, output_padding=1), nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=4),
            nn.Conv2DTranspose(4, 2, 3, 2, "SAME"), nn.Conv2DTranspose(4, 6, 3, dilation=2, groups=2),
        ],
        IMAGE,
    ),
    "conv_output_size": (
        lambda x: F.conv2d_transpose(x, paddle.ones([4, 2, 3, 3]), stride=2, output_size=[12, 11]), "n,4,5,5",
    ),
    "conv_like": (conv_like, "n,4,t,t"),
    "conv1d": (
        lambda: [nn.Conv1D(4, 6, 3, 2, 1), nn.Conv1D(4, 4, 3, groups=4), nn.Conv1DTranspose(4, 2, 3, 2)], "n,4,w",
    ),
    "conv3d": (
        lambda: [nn.Conv3D(4, 2, 3, (1, 2, 1), 1), nn.Conv3D(4, 4, 3, groups=4), nn.Conv3DTranspose(4, 2, 2, 2)],
        VOLUME,
    ),
    "linear": (lambda: [nn.Linear(6, 3), nn.Linear(6, 3, bias_attr=False)], SEQUENCE),
    "embedding": (lambda: [nn.Embedding(7, 4), nn.Embedding(7, 4, padding_idx=2, sparse=True)], "n,t int64 0:7"),
    "dropout": (lambda: [nn.Dropout(0.3), nn.Dropout(0.3, mode="downscale_in_infer"), nn.Dropout2D(0.3)], IMAGE),
    "norms": (
        lambda: [
            nn.BatchNorm2D(4), nn.BatchNorm(4, act="relu"),
            nn.GroupNorm(2, 4), nn.InstanceNorm2D(4), nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False),
        ],
        IMAGE,
    ),
    "norms_nhwc": (lambda: [nn.BatchNorm2D(4, data_format="NHWC"), nn.GroupNorm(2, 4, data_format="NHWC")], NHWC),
    "layer_norm": (lambda: [nn.LayerNorm(6), nn.LayerNorm([4, 6], 1e-3, bias_attr=False), nn.BatchNorm1D(4)], "n,4,6"),
    "buffers": (Buffers, SEQUENCE),
    "shared_norm": (SharedNorm, IMAGE),
    "local_response_norm": (lambda: nn.LocalResponseNorm(3), "n,4,6,6"),
    "weight_norm": (lambda: nn.utils.weight_norm(nn.Conv2D(4, 2, 3)), IMAGE),
    "pool2d": (
        lambda: [
            nn.MaxPool2D(3, 2, 1), nn.MaxPool2D(3, 2, ceil_mode=True), nn.MaxPool2D(3, 2, "SAME"), nn.AvgPool2D(2),
            nn.AvgPool2D(3, 2, 1, exclusive=False), nn.AvgPool2D(3, 2, 1, ceil_mode=True),
        ],
        IMAGE,
    ),
    "pool_nhwc": (lambda: [nn.MaxPool2D(2, data_format="NHWC"), nn.AdaptiveAvgPool2D(1, data_format="NHWC")], NHWC),
    "adaptive_pool": (
        lambda: [pool(size) for pool in (nn.AdaptiveAvgPool2D, nn.AdaptiveMaxPool2D) for size in (1, (3, 5))],
        IMAGE,
    ),
    "pool_one_axis": (lambda: nn.AdaptiveAvgPool2D((None, 1)), "n,4,6,w"),
    "pool_like": (lambda x, y: F.adaptive_avg_pool2d(x, [paddle.shape(y)[2], paddle.shape(y)[3]]), IMAGE, "n,1,t,t"),
    "pool_indices": (lambda: nn.MaxPool2D(2, return_mask=True), IMAGE),
    "pool1d": (
        lambda: [nn.MaxPool1D(2), nn.AvgPool1D(3, 2, 1), nn.AdaptiveAvgPool1D(3), nn.AdaptiveMaxPool1D(1)], "n,4,w",
    ),
    "pool3d": (
        lambda: [nn.MaxPool3D(2), nn.AvgPool3D(3, 2, 1), nn.AdaptiveAvgPool3D(1), nn.AdaptiveAvgPool3D(2)], VOLUME,
    ),
    **{mode: (resized(mode), IMAGE) for mode in ("nearest", "bilinear", "bicubic")},
    "resize_others": (
        lambda x: [
            F.interpolate(x, scale_factor=2, mode="bilinear", align_mode=1), F.interpolate(x, [4, 4], mode="area"),
            F.interpolate(x, scale_factor=2, mode="bilinear", data_format="NHWC"),
            F.interpolate(x[0], [7], mode="linear", data_format="NCW"),
            F.interpolate(x[None], scale_factor=2, mode="trilinear", data_format="NCDHW"),
        ],
        IMAGE,
    ),
    "resize_to_pixel": (lambda x: [F.interpolate(x, [1, 1], mode=mode) for mode in ("nearest", "bilinear")], IMAGE),
    "resize_like": (resize_like, "n,4,t,t", IMAGE),
    "grid_sample": (
        lambda x, grid: [
            F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "border", False),
            F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        ],
        IMAGE, "n,t,3,2 -1.3:1.3",
    ),
    "affine_grid": (lambda x, theta: F.grid_sample(x, F.affine_grid(theta, paddle.shape(x))), IMAGE, "n,2,3 -1:1"),
    "shuffles": (lambda: [nn.PixelShuffle(2), nn.ChannelShuffle(2)], "n,8,h,w"),
    "pixel_unshuffle": (lambda: nn.PixelUnshuffle(2), "n,2,4,6"),
    "temporal_shift": (lambda x: F.temporal_shift(x, 2, 0.25), "h,4,3,w"),
    "unfold": (lambda x: F.unfold(x, [3, 2], 2, 1), IMAGE),
    "lstm": (lambda: [nn.LSTM(6, 5), nn.LSTM(6, 5, 2, "bidirect")], SEQUENCE),
    "gru": (lambda: [nn.GRU(6, 5, 2), nn.GRU(6, 5, direction="bidirect", time_major=True)], SEQUENCE),
    "simple_rnn": (lambda: [nn.SimpleRNN(6, 5, 2, "bidirect"), nn.SimpleRNN(6, 5, activation="relu")], SEQUENCE),
    "lstm_with_state": (Recurrent, SEQUENCE, "2,n,5", "n int32 1:6"),
    "cells": (Cells, "n,6"),
}  # fmt: skip

if not paddle.__version__.startswith("2."):  # which cannot run its own export of these
    PROGRAMS["batch_statistics"] = (
        lambda: [
            nn.BatchNorm2D(4, use_global_stats=False),
            nn.Sequential(nn.Conv2D(4, 3, 1), nn.BatchNorm2D(3, use_global_stats=False)),
        ],
        IMAGE,
    )
