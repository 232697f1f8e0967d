"""Seeded graphs of the blocks that networks are made of."""

import math

import numpy as np
from drafts import Draft

CHANNELS = (1, 2, 3, 5, 8, 8, 12, 16, 16, 17, 20, 24, 32, 36, 40, 48, 72)
ACTIVATIONS = {
    **{name: {} for name in ("relu", "relu6", "sigmoid", "tanh", "silu", "swish", "hard_swish", "mish", "selu")},
    **{name: {} for name in ("elu", "erf", "abs", "logsigmoid", "softplus", "softsign", "softshrink", "stanh")},
    "gelu": {"approximate": True},
    "hard_sigmoid": {"slope": 0.2, "offset": 0.5},
    "leaky_relu": {"alpha": 0.1},
    "celu": {"alpha": 1.5},
    "brelu": {"t_min": -1.0, "t_max": 2.0},
    "clip": {"min": -0.5, "max": 1.5},
    "scale": {"scale": -0.7, "bias": 0.3},
    "dropout": {"dropout_prob": 0.2, "is_test": True},
}


class Network(Draft):
    """`last` says that its images have their channels last."""

    last = False

    @property
    def axis(self):
        return 3 if self.last else 1

    @property
    def layout(self):
        return "NHWC" if self.last else "NCHW"

    def channels(self, x):
        return self.shape(x)[self.axis]

    def pixels(self, x):
        return self.shape(x)[1:3] if self.last else self.shape(x)[2:]

    def width(self):
        return self.choice(CHANNELS)

    def image(self, sizes, channels, dtype="float32"):
        return self.input([(n, h, w, channels) if self.last else (n, channels, h, w) for n, h, w in sizes], dtype)

    def pair(self, *options):
        return [self.choice(options)] * 2 if self.chance(0.7) else self.choices(options, k=2)

    def binary(self, kind, x, y, **attrs):
        return self.op(f"elementwise_{kind}", {"X": x, "Y": y}, **attrs)

    def combined(self, x, y):
        return self.binary(self.one_of("add", "add", "add", "sub", "mul", "max", "min"), *self.sample([x, y], 2))

    def by_channel(self, x, **spread):
        return self.weight(*[self.channels(x), *[1, 1] * (not self.last)], **spread)

    def reshape(self, x, *shape):
        return self.op("reshape2", x, shape=list(shape))

    def transpose(self, x, *order):
        return self.op("transpose2", x, axis=list(order))

    def activation(self, x):
        kind = self.choice([*ACTIVATIONS, "gelu", "relu", "relu"])
        return self.op(kind, x, **({} if kind == "gelu" and self.chance(0.5) else ACTIVATIONS[kind]))

    def ending(self, x):
        """What follows a convolution."""
        channels = self.channels(x)
        if self.chance(0.4):
            x = self.binary("add", x, self.by_channel(x, spread=0.5))
        elif self.chance(0.4):
            slots = {name: self.weight(channels, spread=0.3) for name in ("Bias", "Mean")}
            slots |= {name: self.weight(channels, spread=0.1, mean=1) for name in ("Scale", "Variance")}
            x = self.op("batch_norm", {"X": x, **slots}, "Y", data_layout=self.layout, is_test=True)
        if self.chance(0.08):
            return self.op("prelu", {"X": x, "Alpha": self.weight(channels)}, mode="channel", data_format=self.layout)
        x = self.activation(x) if self.chance(0.6) else x
        if self.chance(0.07):
            self.outputs.append(x)
        return x

    def geometry(self, sizes, *, keeps):
        size, gaps = self.pair(*sizes), self.pair(1, 1, 1, 1, 2, 3)
        reaches = [(one - 1) * gap for one, gap in zip(size, gaps, strict=True)]
        before = [reach // 2 if self.chance(0.8) else self.randint(0, reach) for reach in reaches]
        after = [reach - start for reach, start in zip(reaches, before, strict=True)]
        if not keeps and self.chance(0.35):
            before, after = self.pair(0, 0, 1, 2), self.pair(0, 0, 1, 3)
        paddings = [before[0], after[0], before[1], after[1]]
        if not keeps and self.chance(0.15):
            return size, {"strides": self.pair(1, 2), "padding_algorithm": self.one_of("SAME", "VALID")}
        return size, {
            "strides": [1, 1] if keeps else self.pair(1, 1, 2, 2, 2, 3),
            "dilations": gaps,
            "paddings": paddings,
        }

    def conv(self, x, outputs=None, sizes=(1,), *, groups=1, keeps=True, ends=True):
        size, attrs = self.geometry(sizes, keeps=keeps)
        inputs = self.channels(x) // groups
        spread = 1 / math.sqrt(inputs * math.prod(size)) / self.spread(x)
        slots = {"Input": x, "Filter": self.weight(outputs or self.width(), inputs, *size, spread=spread)}
        kind = "depthwise_conv2d" if inputs == 1 < groups and self.chance(0.5) else "conv2d"
        y = self.op(kind, slots, "Output", groups=groups, data_format=self.layout, **attrs)
        return self.ending(y) if ends else y

    def depthwise(self, x, *, keeps=True, multiplier=1):
        channels = self.channels(x)
        return self.conv(x, channels * multiplier, (1, 2, 3, 3, 3, 3, 5, 5, 7, 9), groups=channels, keeps=keeps)

    def pool(self, x, *, keeps=False):
        size = self.pair(1, 3, 5) if keeps else self.pair(1, 2, 2, 3, 3, 4)
        return self.op(
            "pool2d",
            x,
            pooling_type=self.one_of("max", "avg"),
            ksize=size,
            strides=[1, 1] if keeps else [self.randint(1, one + self.chance(0.2)) for one in size],
            paddings=[one // 2 if keeps else self.randint(0, one // 2) for one in size],
            padding_algorithm="SAME" if self.chance(0.15) else "EXPLICIT",
            ceil_mode=self.chance(0.3),
            exclusive=self.chance(0.6),
            data_format=self.layout,
        )

    def mean(self, x):
        if self.chance(0.3):
            return self.op("reduce_mean", x, dim=[1, 2] if self.last else [2, 3], keep_dim=True)
        how = self.one_of("adaptive", "global_pooling")
        return self.op("pool2d", x, pooling_type="avg", ksize=[1, 1], data_format=self.layout, **{how: True})

    def resize(self, x, scale=None, like=None):
        method, inputs = self.one_of("nearest", "bilinear"), {"X": x}
        attrs = {"align_corners": method == "bilinear" and self.chance(0.3), "align_mode": self.randint(0, 1)}
        if scale and self.chance(0.2):
            attrs["out_h"], attrs["out_w"] = self.pair(1, 2, 5, 7, 12)
        elif scale:
            attrs["scale"] = scale
        elif -1 in self.pixels(like):
            sizes, first = self.op("shape", {"Input": like}), 1 if self.last else 2
            inputs["OutSize"] = self.op("slice", {"Input": sizes}, axes=[0], starts=[first], ends=[first + 2])
        else:
            attrs["out_h"], attrs["out_w"] = self.pixels(like)
        return self.op(f"{method}_interp_v2", inputs, interp_method=method, data_layout=self.layout, **attrs)

    def concat(self, parts):
        return self.op("concat", parts, axis=self.axis)

    def linear(self, x, outputs=None):
        inputs, outputs, turned = self.shape(x)[-1], outputs or self.width(), self.chance(0.2)
        shape = (outputs, inputs) if turned else (inputs, outputs)
        matrix = self.weight(*shape, spread=1 / math.sqrt(inputs) / self.spread(x))
        y = self.op("matmul_v2", {"X": x, "Y": matrix}, trans_y=turned)
        return self.binary("add", y, self.weight(outputs, spread=0.3)) if self.chance(0.7) else y

    def layer_norm(self, x):
        shape = self.shape(x)
        self.require(shape[-1] > 4 and all(one[x].std(-1).min() > 0.05 for one in self.samples))
        slots = {"X": x, "Scale": self.weight(shape[-1], spread=0.2, mean=1), "Bias": self.weight(shape[-1])}
        return self.op("layer_norm", slots, "Y", begin_norm_axis=len(shape) - 1)

    def tokens(self, x):
        if self.last:
            return self.op("flatten_contiguous_range", x, start_axis=1, stop_axis=2)
        return self.transpose(self.op("flatten_contiguous_range", x, start_axis=2, stop_axis=3), 0, 2, 1)

    def attention(self, x, others=None):
        heads, size = self.one_of(1, 2, 3, 4), self.one_of(4, 8, 15, 16, 20, 32, 64)
        if others is None and self.chance(0.5):
            all_three = self.reshape(self.linear(x, 3 * heads * size), 0, 0, 3, heads, size)
            all_three = {"Input": self.transpose(all_three, 2, 0, 3, 1, 4)}
            q, k, v = (
                self.op("slice", all_three, axes=[0], starts=[at], ends=[at + 1], decrease_axis=[0]) for at in range(3)
            )
        else:
            q, k, v = (
                self.transpose(self.reshape(self.linear(one, heads * size), 0, 0, heads, size), 0, 2, 1, 3)
                for one in (x, others or x, others or x)
            )
        early, turned = self.chance(0.5), self.chance(0.5)
        q = self.op("scale", q, scale=size**-0.5) if early else q
        scores = self.op("matmul_v2", {"X": q, "Y": k if turned else self.transpose(k, 0, 1, 3, 2)}, trans_y=turned)
        scores = scores if early else self.op("scale", scores, scale=size**-0.5)
        shares = self.op("softmax", self.masked(scores, others or x) if self.chance(0.5) else scores, axis=-1)
        mixed = self.transpose(self.op("matmul_v2", {"X": shares, "Y": v}), 0, 2, 1, 3)
        return self.linear(self.reshape(mixed, 0, 0, heads * size), self.shape(x)[-1])

    def masked(self, scores, keys):
        """By a constant, an input or what is computed from the keys. A mask may leave out all keys of a query."""
        kept, first = [self.chance(0.5) for _ in range(3)] + [True], self.one_of(0, 0, 1, 2)
        shape = np.where(kept, self.shape(scores), 1)[first:].tolist()
        if -1 in shape or self.chance(0.2):
            mask = self.op("unsqueeze2", self.op("reduce_mean", keys, dim=[2]), axes=[1, 2])
        elif self.chance(0.5):
            return self.binary("add", scores, self.weight(*shape, spread=2))
        else:
            mask = self.input([shape] * len(self.samples))
        mask = self.op("scale", self.op("relu", mask), scale=-self.one_of(1.0, 200.0))
        return self.binary("add", *self.sample([scores, mask], 2))

    def encoder(self, x):
        if self.chance(0.5):
            x = self.binary("add", x, self.attention(self.layer_norm(x)))
        else:
            x = self.layer_norm(self.binary("add", x, self.attention(x)))
        return self.binary("add", x, self.linear(self.activation(self.linear(x)), self.shape(x)[-1]))


def dense(net, x):
    return net.conv(x, None, (1, 2, 3, 3, 5), keeps=False)


def separable(net, x):
    return net.conv(net.depthwise(x, keeps=False, multiplier=net.one_of(1, 1, 1, 2, 3)))


def grouped(net, x):
    groups, each = net.one_of(2, 3, 4, 8), net.one_of(2, 3, 4, 8, 16)
    outputs = groups * net.one_of(each, each, 1, 5)
    return net.conv(net.conv(x, groups * each), outputs, (1, 3), groups=groups, keeps=False)


def transposed(net, x):
    strides, extra = net.pair(1, 2, 2, 3), net.pair(0, 0, 1)
    shorter = [int(stride > 1 and net.chance(0.3)) for stride in strides]
    size = (np.add(strides, extra) + extra - shorter).tolist()
    weight = net.weight(net.channels(x), net.width(), *size, spread=net.channels(x) ** -0.5 / net.spread(x))
    attrs = {"strides": strides, "paddings": extra, "data_format": net.layout}
    attrs["output_padding"] = shorter
    return net.ending(net.op("conv2d_transpose", {"Input": x, "Filter": weight}, "Output", **attrs))


def excited(net, x):
    gate = net.conv(net.conv(net.mean(x)), net.channels(x), ends=False)
    y = net.binary("mul", x, net.op(net.one_of("sigmoid", "hard_sigmoid"), gate))
    return net.binary("add", x, y) if net.chance(0.2) else y


def inverted(net, x):
    keeps = net.chance(0.7)
    y = net.depthwise(net.conv(x, net.one_of(16, 24, 36, 72, 96)), keeps=keeps)
    y = net.conv(excited(net, y) if net.chance(0.3) else y, net.channels(x))
    return net.binary("add", x, y) if keeps else y


def residual(net, x):
    y = net.conv(net.conv(x, None, (1, 3)), net.channels(x), (1, 3))
    return net.activation(net.op("sum", [x, y, x]) if net.chance(0.15) else net.combined(x, y))


def pooled(net, x):
    if -1 not in net.pixels(x) and net.chance(0.3):
        counts = [net.choice([one for one in range(1, size + 1) if not size % one]) for size in net.pixels(x)]
        return net.op("pool2d", x, pooling_type="avg", ksize=counts, adaptive=True, data_format=net.layout)
    return net.pool(x)


def pyramid(net, x):
    channels = net.width()
    lateral, coarse = net.conv(x, channels), net.conv(x, channels, (2, 3), keeps=False)
    fine = net.resize(coarse, like=lateral)
    return net.binary("add", lateral, fine) if net.chance(0.6) else net.concat([fine, lateral])


def scaled(net, x):
    return net.resize(x, net.pair(2.0, 2.0, 0.5, 1.5, 3.0))


def branches(net, x):
    makers = [lambda x: x, net.conv, net.depthwise, net.activation, lambda x: net.pool(x, keeps=True)]
    return net.concat([make(x) for make in net.choices(makers, k=net.randint(2, 4))])


def shuffled(net, x):
    half = net.one_of(3, 8, 12, 16, 29)
    kept, changed = net.op("split", net.conv(x, 2 * half), count=2, num=2, axis=net.axis)
    y = net.concat([kept, net.conv(net.depthwise(changed), half)])
    if net.last or -1 in net.pixels(y) or net.chance(0.5):
        return net.op("channel_shuffle", y, groups=2, data_format=net.layout)
    y = net.transpose(net.reshape(y, 0, 2, half, *net.pixels(y)), 0, 2, 1, 3, 4)
    return net.reshape(y, 0, 2 * half, *net.shape(y)[3:])


def sliced(net, x):
    start = net.randrange(channels := net.channels(x))
    end, step = net.randint(start + 1, channels), net.one_of(1, 1, 2)
    return net.op("strided_slice", {"Input": x}, axes=[net.axis], starts=[start], ends=[end], strides=[step])


def framed(net, x):
    """A border, or a crop, that a convolution or a pool reads, or both as in the stem of an HGNet."""
    widths, value = net.choices((0, 0, 1, 1, 2, -1), k=4), net.one_of(0.0, 0.0, 0.0, -1.5)
    if net.chance(0.3):
        starts, ends = net.pair(0, 1, 2), net.pair(2**31 - 1, 2**31 - 1, -1, 5)
        y = net.op("slice", {"Input": x}, axes=[1, 2] if net.last else [2, 3], starts=starts, ends=ends)
    elif net.chance(0.5):
        y = net.op("pad2d", x, paddings=widths, pad_value=value, data_format=net.layout)
    else:
        axis, layout = (1, "NDHWC") if net.last else (2, "NCDHW")
        y = net.op("unsqueeze2", x, axes=[axis])
        y = net.op(
            "squeeze2", net.op("pad3d", y, paddings=[*widths, 0, 0], value=value, data_format=layout), axes=[axis]
        )
    if net.chance(0.4):
        return net.concat([net.pool(y, keeps=True), net.conv(y, None, (2, 3))])
    return net.one_of(dense, dense, separable, pooled, excited, image_out)(net, y)


def pixel_shuffled(net, x):
    factor = net.one_of(2, 2, 3)
    y = net.conv(x, factor * factor * net.one_of(1, 3, 8), (1, 3))
    return net.op("pixel_shuffle", y, upscale_factor=factor, data_format=net.layout)


def spatial_gate(net, x):
    maps = [net.op(f"reduce_{kind}", x, dim=[net.axis], keep_dim=True) for kind in ("mean", net.one_of("max", "sum"))]
    return net.binary("mul", x, net.op("sigmoid", net.conv(net.concat(maps), 1, (1, 3), ends=False)))


def normalized(net, x):
    y = x if net.last else net.transpose(x, 0, 2, 3, 1)
    y = net.linear(net.activation(net.linear(net.layer_norm(y))))
    return y if net.last else net.transpose(y, 0, 3, 1, 2)


def partial_formula(net, x):
    """These would fail in a lane or a pixel that holds a zero, or another channel."""
    positive = net.op("scale", net.op("sigmoid", x), scale=1.0, bias=0.5)
    y = net.op(net.one_of("sqrt", "rsqrt", "reciprocal", "exp", "square"), positive)
    return net.binary("div", x, y) if net.chance(0.5) else y


def interrupted(net, x):
    """An op that has no form, between two regions and beside a path from one to the other."""
    before = net.conv(net.conv(net.conv(x), None, (3,)))
    between = net.op("flip", before, axis=[2])
    return net.conv(net.conv(net.conv(net.combined(between, before)), None, (3,)))


def wide(net, x):
    """More channels than one block takes, with weights that do not fit into its memory."""
    y = net.conv(x, net.one_of(128, 200, 264), keeps=False)
    y = excited(net, y) if net.chance(0.3) else y
    return net.conv(net.conv(y, net.one_of(96, 136, 256), (1, 1, 3), keeps=False))


def preactivated(net, x):
    slots = {name: net.weight(net.channels(x), spread=0.1, mean=1) for name in ("Bias", "Mean", "Scale", "Variance")}
    y = net.op("batch_norm", {"X": net.activation(x), **slots}, "Y", data_layout=net.layout, is_test=True)
    return net.concat([x, net.conv(net.activation(y), None, (1, 3, 7))])


def positioned(net, x):
    shape = [size if at and size > 0 and net.chance(0.8) else 1 for at, size in enumerate(net.shape(x))]
    return net.conv(net.combined(net.activation(x), net.weight(*shape)))


def refined(net, x):
    """A coarse map and fine features meet at twice the size."""
    coarse = net.op("pixel_shuffle", net.conv(x, 4), upscale_factor=2, data_format=net.layout)
    return net.binary("add", coarse, net.conv(net.concat([coarse, net.resize(x, [2.0, 2.0])]), 1, (3,)))


def distances(net, x):
    """Each side of a box as the mean of a distribution over bins."""
    net.require(not net.last)
    bins = net.one_of(5, 8, 17)
    y = net.transpose(net.reshape(net.conv(x, 4 * bins, ends=False), 0, 4, bins, -1), 0, 2, 3, 1)
    slots = {"Input": net.op("softmax", y, axis=1), "Filter": net.constant(np.arange(bins).reshape(1, -1, 1, 1))}
    return net.op("conv2d", slots, "Output")


def image_out(net, x):
    return x


def features_out(net, x):
    y = net.mean(x)
    return net.op("flatten_contiguous_range", y, start_axis=1, stop_axis=3) if net.chance(0.5) else y


def moved_out(net, x):
    y = net.transpose(x, *net.sample(range(4), 4))
    start = net.randint(0, 2)
    return net.op("flatten_contiguous_range", y, start_axis=start, stop_axis=net.randint(start, 3))


def boxes_out(net, x):
    y = net.conv(x, 3 * (each := net.one_of(1, 4, 7)))
    return net.reshape(y if net.last else net.transpose(y, 0, 2, 3, 1), 0, -1, each)


def classifier(net, x):
    y = net.op("flatten_contiguous_range", net.mean(x), start_axis=1, stop_axis=3)
    return net.op("softmax", net.linear(y, net.one_of(2, 10, 97, 1000)), axis=-1)


def segments(net, x):
    y = net.resize(net.conv(x, net.one_of(2, 5, 19), ends=False), [2.0, 2.0])
    if net.chance(0.4):
        return net.op("softmax", y, axis=net.axis)
    return net.op("arg_max", y, axis=net.axis, keepdims=net.chance(0.5), dtype=net.one_of(2, 3))


def transformer(net, x):
    y = net.encoder(net.tokens(x))
    return net.op("softmax", net.linear(y, net.one_of(11, 97)), axis=2) if net.chance(0.5) else y


def decoder(net, x):
    return net.attention(net.tokens(net.conv(x, None, (3,), keeps=False)), net.tokens(x))


BODIES = [
    *(dense, separable, grouped, transposed, excited, inverted, residual, pooled, pyramid, scaled, branches),
    *(shuffled, sliced, pixel_shuffled, spatial_gate, normalized, partial_formula, interrupted, wide),
    *(preactivated, positioned, refined, framed),
]
HEADS = [image_out, features_out, moved_out, boxes_out, classifier, segments, transformer, decoder, distances]
BLOCKS = [*BODIES, *HEADS]


def started(seed, scale=1):
    """A network and its image. Of several sizes the first is the least, and the last is the one to tune for."""
    net = Network(seed, 1 + 2 * (Draft(seed).chance(0.5)))
    net.random()
    net.most_elements *= scale**2
    net.last, count = net.chance(0.2), len(net.samples)
    batches = net.one_of([1, 3, 2], [1, 2, 1], [1, 1, 1], [2, 2, 2])[-count:]
    sides = []
    for _ in range(2):
        least = net.one_of(1, 2, 3, 4, 6, 8)
        sizes = [least, least + net.randint(1, 14), least + net.randint(0, 12)]
        sizes = [size * scale - net.randrange(scale) for size in sizes] if scale > 1 else sizes
        sizes[0] = min(sizes)
        sides.append(sizes[-count:] if net.chance(0.8) else sizes[-1:] * count)
    sizes, dtype = list(zip(batches, *sides, strict=True)), net.one_of("float32", "float32", "float32", "uint8")
    x = net.image(sizes, net.one_of(1, 3, 3, 4, net.width(), net.width()), "float16" if net.chance(0.15) else dtype)
    if net.inputs[x].dtype != np.float32:
        x = net.op("cast", x, in_dtype=20 if net.inputs[x].dtype == np.uint8 else 4, out_dtype=5)
    if net.spread(x) > 10:
        x = net.binary("sub", net.op("scale", x, scale=1 / 64), net.by_channel(x, spread=0.1, mean=2))
    return net, x


def network(seed, most_blocks=3, scale=1):
    """The seeds take turns at the block that they are sure to hold. `scale` makes the image's sides longer."""
    wanted = BLOCKS[seed % len(BLOCKS)]
    for attempt in range(100):
        net, x = started(f"{seed} {attempt}", scale)
        blocks = net.choices(BODIES, k=net.randrange(most_blocks))
        blocks.insert(len(blocks) if wanted in HEADS else net.randint(0, len(blocks)), wanted)
        if blocks[0] not in (dense, separable, inverted, residual) or net.chance(0.3):
            blocks.insert(0, dense)
        if wanted not in HEADS and most_blocks > 1 and net.chance(0.3):
            blocks.append(net.choice(HEADS))
        with net.attempt():
            for block in blocks:
                x = block(net, x)
            net.outputs.append(x)
            net.blocks = [block.__name__ for block in blocks]
            return net
    raise AssertionError(f"No graph of seed {seed} holds {wanted.__name__}.")


def _moved(net, x, shape):
    return net.transpose(x, *net.sample(range(len(shape)), len(shape)))


def _regrouped(net, x, shape):
    net.require(shape)
    at = net.randrange(len(shape))
    if net.chance(0.4):
        return net.op("flatten_contiguous_range", x, start_axis=at, stop_axis=net.randrange(at, len(shape)))
    net.require(len(shape) < 6)
    if net.chance(0.3):
        return net.op("unsqueeze2", x, axes=[at])
    if shape[at] == 1:
        return net.op("squeeze2", x, axes=[at])
    net.require(-1 not in shape[at:])
    part = net.choice([one for one in range(1, shape[at] + 1) if not shape[at] % one])
    return net.reshape(x, *[0] * at, part, shape[at] // part, *shape[at + 1 :])


def _cut(net, x, shape):
    net.require(shape)
    at = net.randrange(len(shape))
    start, end, step = net.one_of((0, 1, 1), (1, 99, 1), (0, 99, 2), (1, 99, 2), (-1, -99, -1), (0, -1, 1), (2, 5, 1))
    return net.op("strided_slice", {"Input": x}, axes=[at], starts=[start], ends=[end], strides=[step])


def _reduced(net, x, shape):
    net.require(shape)
    axes = net.sample(range(len(shape)), net.randint(1, min(len(shape), 2)))
    return net.op(f"reduce_{net.one_of('mean', 'max', 'sum')}", x, dim=axes, keep_dim=net.chance(0.7))


def _softmax(net, x, shape):
    net.require(shape)
    return net.op("softmax", x, axis=net.randrange(len(shape)))


def _with_constant(net, x, shape):
    shape = [size if size > 0 and net.chance(0.4) else 1 for size in shape][net.randint(0, len(shape)) :]
    return net.combined(x, net.weight(*shape))


def _other(net, x, fits):
    names = [name for op in net.ops for name in op.writes if net.samples[0][name].dtype == np.float32]
    names = [name for name in names if all(map(fits, net.shapes(x), net.shapes(name)))]
    return net.choice([name for name in names if name != x] or [x])


def _with_other(net, x, shape):
    def broadcasts(first, second):
        return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))

    return net.combined(x, _other(net, x, broadcasts))


def _with_input(net, x, shape):
    kept, first = [net.chance(0.7) for _ in shape], net.one_of(0, 0, net.randint(0, len(shape)))
    return net.combined(x, net.input([np.where(kept, one, 1)[first:].astype(int).tolist() for one in net.shapes(x)]))


def _joined(net, x, shape):
    net.require(shape)
    at = net.randrange(len(shape))
    other = _other(net, x, lambda a, b: len(a) == len(b) and a[:at] + a[at + 1 :] == b[:at] + b[at + 1 :])
    return net.op("concat", [x, other], axis=at)


def _multiplied(net, x, shape):
    net.require(shape and shape[-1] > 0)
    return net.one_of(net.linear, net.linear, net.layer_norm, net.activation)(x)


def _attended(net, x, shape):
    net.require(len(shape) > 1)
    keys = _other(net, x, lambda a, b: len(a) == len(b) and (a[:-2], a[-1]) == (b[:-2], b[-1]))
    scores = net.op("matmul_v2", {"X": net.op("tanh", x), "Y": net.op("tanh", keys)}, trans_y=True)
    return net.op("matmul_v2", {"X": net.op("softmax", scores, axis=-1), "Y": keys})


def _as_image(net, x, shape):
    net.last = net.chance(0.2) != net.last
    net.require(len(shape) == 4 and shape[net.axis] > 0)
    steps = [dense, dense, pooled, scaled, transposed, sliced, Network.mean, Network.depthwise, Network.conv]
    return net.choice(steps)(net, x)


_STEPS = [_moved, _regrouped, _cut, _reduced, _softmax, _with_constant, _with_input, _joined, _attended]
_STEPS += [_with_other, _multiplied] * 2 + [_as_image] * 6


def tangle(seed):
    """Ops on any axis of any earlier tensor, as no network has them. The kernels may decline any, but not be wrong."""
    for attempt in range(100):
        net, x = started(f"tangle {seed} {attempt}")
        with net.attempt():
            names = [dense(net, x)]
            for step in net.choices(_STEPS, k=net.randint(3, 14)):
                with net.attempt():
                    x = names[-1] if net.chance(0.7) else net.choice(names)
                    names.append(step(net, x, net.shape(x)))
                    net.blocks.append(step.__name__)
            net.outputs += [names[-1], *(name for name in names if net.chance(0.25))]
            return net
    raise AssertionError(f"Seed {seed} gives no graph.")
