"""Branches and loops that depend on tensors, as dy2static exports them."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def either(x):
    if x.mean() > 0:
        y, z = x * 2, x.sum(1)
    else:
        y, z = F.relu(x), x.max(1)
    return y, z


def chain_of_branches(x):
    top = x[0, 0]
    if top > 1:
        y = x + 1
    elif top > -1:
        y = x * x
        if x[0, 1] > 0:
            y = y - 3
    else:
        y = -x
    return y


def early_return(x):
    if x[0, 0] > 0:
        return x.exp()
    x = x * 3
    return x + 1


def by_size(x):
    y = x[:, 6] * 2 if paddle.shape(x)[1] > 6 else x[:, 0]
    if paddle.shape(x)[1] > 100:
        y = y * 0
    return y


def by_remainder(x):
    if paddle.shape(x)[1] % 3 == 0:
        x = x.reshape([0, -1, 3]).sum(2)
    return x * 2


def sides_of_two_sizes(x):
    y = x[:, :2] if x[0, 0] > 0 else paddle.concat([x, x], 1)
    return y + 1


def guarded_lookup(x, index):
    y = x[0]
    if (index < paddle.shape(x)[0]).all():
        y = paddle.gather(x, index).sum(0)
    return y


def write_in_branch(x):
    y = x * 2
    if x[0, 0] > 0:
        y[:, 1] = 7.0
    return y + 0


def halve_until_small(x):
    turns = paddle.zeros([], "int64")
    while x.abs().max() > 0.1:
        x, turns = x * 0.5, turns + 1
    return x, turns


def counted_by_input(x, count):
    for _ in range(count):
        x = paddle.tanh(x) + 0.25
    return x


def swapping(x):
    a, b = x, x * 0 + 1
    for _ in range(paddle.shape(x)[1]):
        a, b = b, a * 0.5 + b * 0.25
    return a, b


def from_a_scalar(x):
    total = paddle.zeros([1])
    for i in range(paddle.shape(x)[1]):
        total = total + x[:, i]
    return total


def break_and_continue(x):
    total = paddle.zeros_like(x[:, 0])
    for i in range(paddle.shape(x)[1]):
        if x[0, i] < -1:
            continue
        if x[0, i] > 2.5:
            break
        total = total + x[:, i]
    return total


def nested(x):
    total = paddle.zeros([paddle.shape(x)[0]])
    for i in range(paddle.shape(x)[1]):
        value = x[:, i].abs() + 1
        while value.max() > 0.7:
            value = value * 0.6
        total = total + value
    return total


def triangle(x):
    total = paddle.zeros([paddle.shape(x)[0]])
    for i in range(paddle.shape(x)[1]):
        for j in range(i):
            total = total + x[:, i] * x[:, j]
    return total


def loop_in_branch(x):
    if x[0, 0] < 2:
        for i in range(paddle.shape(x)[1] - 1, 0, -2):
            x = x * 0.9 + x[:, i].unsqueeze(1) * 0.1
    return x


def fill_rows(x):
    table, row = paddle.zeros_like(x), x[:, 0]
    for i in range(paddle.shape(x)[1]):
        row = paddle.tanh(row + x[:, i])
        table[:, i] = row
    return table


def read_rows_back(x):
    table = x * 1
    for i in range(1, paddle.shape(x)[1]):
        table[:, i] = table[:, i - 1] * 0.5 + x[:, i]
    return table


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell, self.inner = nn.LSTMCell(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        state, steps = (x[:, 0], x[:, 0] * 0), []
        for i in range(paddle.shape(x)[1]):
            out, state = self.cell(x[:, i] + self.inner(x).mean(1), state)
            steps.append(out)
        return paddle.stack(steps, 1) + x, state[1]


def list_until_break(x):
    rows, row = [], x[:, 0]
    for i in range(paddle.shape(x)[1]):
        row = row + x[:, i].abs()
        rows.append(row)
        if row.min() > 5:
            break
    return paddle.stack(rows), paddle.concat(rows)


def list_with_no_bound(x):
    rows = [x]
    while x.abs().max() > 0.01:
        x = x * 0.5
        rows.append(x)
    return paddle.concat(rows, 1), rows[0] + rows[-1], paddle.to_tensor(len(rows))


def list_of_some(x):
    rows = [x[:, 0]]
    for i in range(paddle.shape(x)[1]):
        if x[0, i] > 0:
            rows.append(x[:, i] * 2)
    return paddle.stack(rows, 1)


def list_read_in_a_loop(x):
    rows = []
    for i in range(paddle.shape(x)[1]):
        rows.append(x[:, i] * 2)
    total = x[:, 0]
    for i in range(len(rows)):
        total = total * 0.5 + rows[i]
    return total


def list_of_growing_rows(x):
    parts = []
    for i in range(paddle.shape(x)[1]):
        parts.append(x[:, : i + 1] * 2)
    return paddle.concat(parts, 1), parts[2]


def list_popped(x):
    rows = []
    for i in range(paddle.shape(x)[1]):
        rows.append(x[:, i] + 1)
    last = rows.pop()
    return paddle.stack(rows), last


def for_each_image(x):
    kept = []
    for i in range(paddle.shape(x)[0]):
        kept.append(paddle.masked_select(x[i], x[i] > 0))
    return paddle.concat(kept)


class Generator(nn.Layer):
    """Attends to all that it has made so far."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(7, 4), nn.Linear(4, 7)

    def forward(self, ids):
        for _ in range(paddle.shape(ids)[0] + 4):
            seen = self.words(ids)
            weights = F.softmax(paddle.matmul(seen[:, -1:], seen, transpose_y=True))
            ids = paddle.concat([ids, self.out(paddle.matmul(weights, seen)).argmax(-1)], 1)
        return ids


def grow_until_heavy(x):
    while x.abs().sum(1).min() < 40:
        x = paddle.concat([x, x[:, -1:].abs() + 1], 1)
    return x


def shrink(x):
    while paddle.shape(x)[1] > 2:
        x = x[:, 1:] * 0.5 + x[:, :-1]
    return x


def over_a_tensor(x):
    best = x[0]
    for row in x:
        best = paddle.maximum(best, row * 1.5)
    return best


def squeezed(x):
    return F.softmax(x.squeeze(), -1) + 1


def backwards(x):
    out = paddle.zeros_like(x)
    i = paddle.shape(x)[1] - 1
    s = x[:, 0] * 0
    while i >= 0:
        s = s * 0.5 + x[:, i]
        out[:, i] = s
        i = i - 1
    return out, s


def half_steps(x):
    outs, i = [x[:, 0]], paddle.zeros([], "int64")
    while i < paddle.shape(x)[1].astype("int64") // 2:
        outs.append(x[:, 2 * i] + x[:, 2 * i + 1])
        i = i + 1
    return paddle.stack(outs)


def two_rows(x):
    out = paddle.zeros_like(x)
    for i in range(1, paddle.shape(x)[1]):
        out[:, i] = out[:, i - 1] + x[:, i]
        out[:, i - 1] = out[:, i - 1] * 0.5
    return out


def overlapping_rows(x):
    out = x * 1
    for i in range(0, paddle.shape(x)[1], 2):
        out[:, i : i + 3] = x[:, i : i + 1]
    return out


def rows_before_the_write(x):
    out = x * 1
    old = x * 0
    for i in range(paddle.shape(x)[1]):
        old = out * 1
        out[:, i] = x.sum(1)
    return out, old


def until_all_are_done(x):
    done = paddle.zeros([paddle.shape(x)[0]], "bool")
    i = paddle.zeros([], "int32")
    length = paddle.zeros([paddle.shape(x)[0]], "int64")
    while not paddle.all(done) and i < paddle.shape(x)[1]:
        length = length + (~done).astype("int64")
        done = done | (x[:, i] > 1.5)
        i += 1
    return length, x[:, :i]


PROGRAMS = {
    "backwards": (backwards, "n,t"),
    "half_steps": (half_steps, "n,t"),
    "two_rows": (two_rows, "n,t"),
    "overlapping_rows": (overlapping_rows, "n,t"),
    "rows_before_the_write": (rows_before_the_write, "n,t"),
    "until_all_are_done": (until_all_are_done, "n,t"),
    "either": (either, "n,t"),
    "chain_of_branches": (chain_of_branches, "n,t"),
    "early_return": (early_return, "n,t"),
    "by_size": (by_size, "n,t"),
    "by_remainder": (by_remainder, "n,t"),
    "sides_of_two_sizes": (sides_of_two_sizes, "n,t"),
    "guarded_lookup": (guarded_lookup, "n,t", "2 int64 0:3"),
    "write_in_branch": (write_in_branch, "n,t"),
    "halve_until_small": (halve_until_small, "n,t"),
    "no_turns": (halve_until_small, "n,t -0.1:0.1"),
    "counted_by_input": (counted_by_input, "n,t", "- int64 -1:9"),
    "swapping": (swapping, "n,t"),
    "from_a_scalar": (from_a_scalar, "n,t"),
    "break_and_continue": (break_and_continue, "n,t"),
    "nested": (nested, "n,t"),
    "triangle": (triangle, "n,t"),
    "loop_in_branch": (loop_in_branch, "n,t"),
    "fill_rows": (fill_rows, "n,t,3"),
    "read_rows_back": (read_rows_back, "n,t"),
    "recurrent": (Recurrent, "n,t,4"),
    "list_until_break": (list_until_break, "n,t"),
    "list_with_no_bound": (list_with_no_bound, "n,t"),
    "list_of_some": (list_of_some, "n,t"),
    "list_read_in_a_loop": (list_read_in_a_loop, "n,t"),
    "list_popped": (list_popped, "n,t"),
    "generator": (Generator, "n,t int64 0:7"),
    "grow_until_heavy": (grow_until_heavy, "n,t"),
    "shrink": (shrink, "n,t"),
    "over_a_tensor": (over_a_tensor, "n,t"),
    "squeezed": (squeezed, "n,t"),
}
if paddle.__version__.startswith("2."):  # Paddle 3 cannot join a list whose elements differ in size
    PROGRAMS |= {"list_of_growing_rows": (list_of_growing_rows, "n,t"), "for_each_image": (for_each_image, "n,t")}
