"""Taggers, losses, recommendation, geometry and noise."""

import paddle
import paddle.nn.functional as F
from paddle.incubate import layers

PADDLE_3 = not paddle.__version__.startswith("2.")


def tags(scores, moves, lengths):
    return [paddle.text.viterbi_decode(scores, moves, lengths, ends) for ends in (True, False)]


def losses(scores, labels):
    soft = F.cross_entropy(scores, F.softmax(scores.flip(1)), soft_label=True, reduction="none")
    both = F.softmax_with_cross_entropy(scores, labels.unsqueeze(1), return_softmax=True)
    return soft, both, F.cross_entropy(scores, labels), F.cross_entropy(scores, labels, ignore_index=1, reduction="sum")


def folded(x):
    window = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": 1}
    return F.fold(F.unfold(x, **window), [6, 7], **window)


def columns(x, y):
    return layers.partial_concat([x, y], 1, 2), layers.partial_sum([x, y], 2)


def noise(x):
    """What follows from any draw."""
    sizes = [paddle.shape(x)[0], 3, paddle.shape(x)[1]]
    small = paddle.randn(sizes) * 1e-7, paddle.normal(2.0, 1e-7, sizes), paddle.empty(sizes).shape[1] * x
    within = (
        paddle.rand(sizes).floor(),
        paddle.uniform(paddle.shape(x), min=-3, max=-2).floor(),
        paddle.randint(4, 5, sizes),
    )
    certain = F.one_hot(x.argmax(1), 7)
    return small, within, paddle.multinomial(certain), paddle.multinomial(certain, 3, True), paddle.bernoulli(certain)


def noise_by_durations(durations):
    frames = durations.sum().astype("int32")
    return paddle.randn([2, frames]) * 1e-7 + paddle.rand([frames]).floor() + 1


def sampled_tokens(x):
    """Two of 4096 words that are drawn in turn are hardly ever the same, unless each turn draws as the last did."""
    token, repeats = paddle.zeros([1, 1], "int64"), paddle.zeros([1, 1], "int64")
    for _ in range(paddle.shape(x)[1]):
        drawn = paddle.multinomial(paddle.ones([1, 4096]))
        token, repeats = drawn, repeats + (drawn == token).astype("int64")
    return repeats > 2


PROGRAMS = {
    "noise_by_durations": (noise_by_durations, "t int64 0:4"),
    "sampled_tokens": (sampled_tokens, "n,t"),
    "tags": (tags, "n,t,6", "6,6", "n int64 1:6"),
    "losses": (losses, "n,5", "n int64 0:5"),
    "folded": (folded, "3,2,6,7"),
    "kthvalue": (lambda x: (paddle.kthvalue(x, 2), paddle.kthvalue(x, 3, 1, keepdim=True)), "n,4,t"),
    "inverse": (
        lambda x, y: [paddle.inverse(m + 5 * paddle.eye(m.shape[-1]).flip(0)) for m in (x, y)],
        "n,3,3 -1:1",
        "6,6 -1:1",
    ),
    "printed": (lambda x: paddle.static.Print(x, message="x") * 2, "n,2"),
    "noise": (noise, "n,7"),
    **({} if PADDLE_3 else {"columns": (columns, "n,5", "n,5")}),
}
