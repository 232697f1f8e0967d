"""Writes the source of a kernel."""

import math
from collections.abc import Iterator, Mapping, Sequence

from trtx_fused.arguments import Arguments
from trtx_fused.expressions import Expressions, Point
from trtx_fused.lifting import INPUT_TYPES
from trtx_fused.nodes import (
    GROUP,
    POINT,
    Across,
    Attention,
    Average,
    Constant,
    Dense,
    Depthwise,
    Heavy,
    Join,
    Node,
    Total,
    pieces,
    rounded,
)
from trtx_fused.steps import Step
from trtx_fused.tiles import Layout, Placed
from trtx_fused.weights import Packing, packed_bytes, weight_bytes

_PLACE = "int ty, int tx, int tc"
_MOST_PIECES = 8


class Source:
    """`text` follows the library's files. A block finds its tile from its index: slice and column, row, and image."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._chain, self._placed = layout, layout.chain, layout.placed
        self.arguments = Arguments()
        self._size = self.arguments.size
        self._structs: list[str] = []
        body = "\n".join(self._body())
        threads = layout.tiling.threads
        blocks = max((512 if layout.registers <= 128 else 256) // threads, 1)
        head = f"KERNEL({threads}, {blocks})({', '.join(self.arguments.declared)})"
        self.text = "\n".join([*self._structs, f"{head} {{\n{body}\n}}\n"])

    def _body(self) -> Iterator[str]:
        layout, steps, arguments = self._layout, self._chain.steps, self.arguments
        tiling, waits = layout.tiling, arguments.launch("waits")
        yield f"const int slice = rest(blockIdx.x, {layout.slices}), lane0 = slice * {tiling.lanes};"
        yield f"const int image = blockIdx.z, y0 = blockIdx.y * {tiling.rows};"
        yield f"const int x0 = quotient(blockIdx.x, {layout.slices}) * {tiling.columns};"
        yield "Watch watch;"
        for step in steps:
            yield from self._prepare(step)
        yield f"if ({waits}) await_earlier_launch();"
        yield "admit_next_launch();"
        for step in steps:
            yield from self._copy(step, step.copied) if step.copied else ()
        unseen, copying = set(steps), True
        for step in steps:
            if step.only_copies:
                continue
            needed = {
                step.source,
                *step.operands.values(),
                step if step.copied or len(self._placed[step].at) > 1 else None,
            }
            needed.add(step if not step.held and self._placed[step].at else None)
            if not unseen.isdisjoint(needed) or self._placed[step].share.spare:
                yield "await_copies();" * copying + "__syncthreads();"
                unseen, copying = set(), False
            yield from self._heavy(step, step.heavy) if step.heavy else self._map(step)
            unseen.add(step)
        yield f"watch.report({arguments.status()}, {arguments.launch('blame')});"
        # A launch must not end before the one in front, since the next waits only for this one.
        yield f"if (!{waits} && !(THREAD | blockIdx.x | blockIdx.y | blockIdx.z)) await_earlier_launch();"

    def _shared(self, step: Step, what: object = "buffer", kind: str = "half") -> str:
        return f"shared_at<{kind}>({self._placed[step].at[what]})"

    def _first_lane(self, step: Step) -> str:
        return "lane0" if self._placed[step].sliced else "0"

    def _real_lanes(self, step: Step) -> str:
        placed = self._placed[step]
        is_ragged = placed.sliced and step.node.lanes % placed.lanes
        return f"min({placed.lanes}, {step.node.lanes} - lane0)" if is_ragged else str(placed.lanes)

    def _prepare(self, step: Step) -> Iterator[str]:
        """All that needs nothing from earlier launches."""
        placed, node, first, real = self._placed[step], step.heavy, self._first_lane(step), self._real_lanes(step)
        for constant in (one for one in placed.at if isinstance(one, Constant)):
            start, count = ("0", str(constant.lanes)) if step.loads else (first, real)
            yield f"stage({self._shared(step, constant)}, {self.arguments.constant(constant)} + {start}, 4 * {count});"
        if isinstance(node, Depthwise) and node.weights is not None:
            each, start = node.bytes_per_weight, f"{self.arguments.weights(node)} + {first}"
            sizes, rows = (
                f"{math.prod(node.window.sizes)}, {each * placed.lanes}",
                f"{each * node.lanes}, {each} * {real}",
            )
            yield f"stage_rows<{sizes}>({self._shared(step, 'weights')}, {start}, {rows});"
        if isinstance(node, Dense) and step in self._chain.piped:
            block = "(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, gridDim.z * gridDim.y * gridDim.x"
            yield f"warm({self.arguments.panels(node)}, {packed_bytes(Packing(node, panels=True))}, {block});"
            slots = f"{placed.share.sizes['SLOTS']}, {int(not step.source)}"
            yield f"start_ring<{slots}>({self._shared(step, 'barriers', 'Barrier')});"
        elif isinstance(node, Dense):
            what = f"{self._weights(step, node)}, pieces({real}, 16) * {weight_bytes(node, 16)}"
            if "weights" in placed.at:
                yield f"stage({self._shared(step, 'weights')}, {what});"
            else:
                slices = self._layout.slices if placed.sliced else 1
                block = f"(blockIdx.z * gridDim.y + blockIdx.y) * (gridDim.x / {slices}) + blockIdx.x / {slices}"
                yield f"warm({what}, {block}, gridDim.z * gridDim.y * (gridDim.x / {slices}));"
        if step.held and placed.computed != placed.buffered:
            sizes = ", ".join(str(span.size) for span in placed.buffered) + f", {placed.pitch}"
            for computed, buffered in zip(placed.computed, placed.buffered, strict=True):
                sizes += f", {computed.offset - buffered.offset}, {computed.offset - buffered.offset + computed.size}"
            yield f"fill_margin<{sizes}>({self._shared(step)}, {_filler(step)});"

    def _weights(self, step: Step, node: Dense) -> str:
        return f"{self.arguments.weights(node)} + {self._first_lane(step)} / 16 * {weight_bytes(node, 16) // 16}"

    def _locate(self, step: Step, count: int, *, clamped: bool = False) -> tuple[list[str], Point]:
        """Statements that find the place `ty`, `tx`, `tc` of a tile in its image, and whether it is `inside`."""
        placed, spans = self._placed[step], self._chain.spans
        node = step.user.node if step.user and step.user.source is not step else step.node
        n, h, w = map(self._size, node.extent)
        lines = [f"int c = {self._first_lane(step)} + tc;"]
        if step.vector:
            lines.append("const bool inside = true;")
            point = Point("image", "0", "0", "c", count)
        elif spans == "image":
            checks = []
            for name, span, size in zip("yx", placed.computed, (h, w), strict=True):
                lines.append(f"int {name} = {name}0 * {span.factor} + {span.offset} + t{name};")
                checks += [f"(unsigned){name} < {size}"] * bool(span.factor)
            lines.append(f"const bool inside = {' && '.join(checks) or 'true'};")
            lines += [f"y = clamped(y, {h}), x = clamped(x, {w});"] * clamped
            point = Point("image", "y", "x", "c", count, f"((image * {h} + y) * {w} + x)")
        else:
            pixels = f"{h} * {w}" if spans == "pixels" else f"{n} * {h} * {w}"
            lines += [
                "int x = x0 + tx;",
                f"const bool inside = x < {pixels};",
                *[f"x = min(x, {pixels} - 1);"] * clamped,
            ]
            image = "image" if spans == "pixels" else f"quotient(x, {h} * {w})"
            pixel = f"(image * {h} * {w} + x)" if spans == "pixels" else "x"
            point = Point(image, f"rest(quotient(x, {w}), {h})", f"rest(x, {w})", "c", count, pixel)
        return lines, point.broadcast(step.node) if step.vector or not step.node.matches(node) else point

    def _in_buffer(self, holder: Step, step: Step) -> str:
        """The address in a buffer of the place in another step's tile, or its own."""
        held, own = self._placed[holder], self._placed[step]
        dy, dx = (a.offset - b.offset for a, b in zip(own.computed, held.buffered, strict=True))
        lane = "tc" if held.sliced or not own.sliced else "tc + lane0"
        return f"{self._shared(holder)} + ((ty + {dy}) * {held.buffered[1].size} + tx + {dx}) * {held.pitch} + {lane}"

    def _expressions(self, step: Step, own: Point) -> Expressions:
        placed = self._placed[step]

        def nearby(node: Node, at: Point) -> str | None:
            if isinstance(node, Constant) and node in placed.at:
                return f"read<{at.width}>({self._shared(step, node, 'float')} + {at.c if step.loads else 'tc'})"
            if (holder := step.operands.get(node)) and holder.vector:
                return f"read<{at.width}>({self._shared(holder)} + {at.c})"
            holder = step if node is step.copied else holder
            is_here = at == own or not step.loads or not self._chain.is_copy(node)
            return f"read<{at.width}>({self._in_buffer(holder, step)})" if holder and is_here else None

        return Expressions(self._chain, self.arguments, nearby)

    def _pieces(self, step: Step, node: Node) -> Iterator[tuple[Node, int, int, str]]:
        """Parts of a concatenation that each get a loop: the source, its first lane, their number and a first line."""
        placed = self._placed[step]
        ragged = f"if (lane0 + tc >= {node.lanes}) return RESULT;" * bool(placed.sliced and node.lanes % placed.lanes)
        is_plain = all(map(self._chain.is_kept, node.sources))
        if not isinstance(node, Join) or self._chain.is_kept(node) or len(node.sources) > _MOST_PIECES or is_plain:
            yield node, 0, placed.lanes, ragged
            return
        start = 0
        for source, lanes in zip(node.sources, node.ranges, strict=True):
            if placed.sliced:
                line = f"if ((unsigned)(lane0 + tc - {start}) >= {len(lanes)}) return RESULT;"
            else:
                line = f"tc += {start};"
            yield source, lanes.start - start, placed.lanes if placed.sliced else len(lanes), line
            start += len(lanes)

    def _copy(self, step: Step, node: Node) -> Iterator[str]:
        rows, columns = (span.size for span in self._placed[step].computed)
        for source, shift, lanes, first in self._pieces(step, node):
            lines, at = self._locate(step, GROUP)
            address = self._expressions(step, at).address(source, at._replace(c=f"(c + {shift})"))
            target = self._in_buffer(step, step)
            copy = f"copy_async({target}, {address}, inside);"
            if _filler(step) != "0":
                copy = f"if (inside) {copy} else write<8>({target}, {{LOWEST, LOWEST, LOWEST, LOWEST}});"
            yield f"copy_tile<{rows}, {columns}, {lanes}>([&]({_PLACE}) {{"
            yield from (first.replace("RESULT", ""), *lines, copy, "});")

    def _map(self, step: Step) -> Iterator[str]:
        placed = self._placed[step]
        (rows, columns), sizes = (span.size for span in placed.computed), placed.share.sizes
        ragged = f"if (lane0 + tc >= {step.node.lanes}) return RESULT;" * placed.sliced
        whole = [(step.node, 0, placed.lanes, ragged)]
        for source, shift, lanes, first in whole if step.copied or step.vector else self._pieces(step, step.node):
            lines, at = self._locate(step, width := sizes["L"], clamped=True)
            code = self._expressions(step, at)
            is_root = source is step.node and not self._chain.is_kept(source) and source not in step.operands
            moved = at._replace(c=f"(c + {shift})") if shift else at
            name = code.computed(source, at) if is_root else code.value(source, moved)
            together = min(sizes["U"], pieces(rows * columns * lanes // width, self._layout.tiling.threads))
            shape = f"{rows}, {columns}, {lanes}, {width}, {together}, {int(sizes['PLANAR'])}"
            yield f"map_tile<{shape}>([&]({_PLACE}) -> Floats<{width}> {{"
            yield from (first.replace("RESULT", "{}"), *lines, *code.lines, f"return {name};")
            yield f"}}, {self._sink(step, width, first=first.replace('RESULT', ''))});"

    def _sink(
        self, step: Step, count: int, *, first: str = "", given: str = "Floats", start: Sequence[str] = ()
    ) -> str:
        """The function that takes some values of the step's node, computes its members and writes the results."""
        placed = self._placed[step]
        lines, at = self._locate(step, count)
        if placed.sliced and step.node.lanes % placed.lanes:
            lines.append(f"if (c >= {step.node.lanes}) return;")
        code = self._expressions(step, at)
        code.known[step.node, at] = "root"
        code.lines += start or ["const auto root = given;"]
        for member in step.members:
            code.known[member, at] = code.computed(member, at)
        stored = dict.fromkeys([*step.stores, *filter(None, [step.held])])
        for number, node in enumerate(stored):
            narrowed = f"or_else<{count}>(inside, narrow({code.known[node, at]}), {_filler(step)})"
            code.lines.append(f"const auto narrowed{number} = {narrowed};")
            code.lines.append(f"watch.see(narrowed{number});")
            if node is step.held:
                code.lines.append(f"write<{count}>({self._in_buffer(step, step)}, narrowed{number});")
        if step.stores or step.outputs:
            code.lines.append(f"if (!({' && '.join(['inside', *self._own(placed)])})) return;")
        for number, node in enumerate(step.stores):
            code.lines.append(f"write<{count}>({code.place(node, at)}, narrowed{number});")
        for output in step.outputs:
            code.deliver(output, code.known[output.node, at], at)
        return "\n".join([f"[&]({_PLACE}, {given}<{count}> given) {{", first, *lines, *code.lines, "}"])

    def _own(self, placed: Placed) -> Iterator[str]:
        """Of the blocks that compute a value, one writes it."""
        tiling = self._layout.tiling
        if self._layout.slices > 1 and not placed.sliced:
            yield "slice == 0"
        for name, span, size in zip("yx", placed.computed, (tiling.rows, tiling.columns), strict=True):
            if span.factor and span != (span.factor, 0, span.factor * size):
                yield f"(unsigned)(t{name} + {span.offset}) < {span.factor * size}"

    def _struct(self, step: Step, node: Heavy, more: Mapping[str, object]) -> str:
        placed, window = self._placed[step], node.window
        sizes: dict[str, object] = {"H": placed.computed[0].size, "W": placed.computed[1].size, "C": placed.lanes}
        if step.source:
            source = self._placed[step.source]
            sizes |= {"IW": source.buffered[1].size, "PITCH": source.pitch}
        for letter, pair in zip("KSD", (window.sizes, window.strides, window.dilations), strict=True):
            sizes |= {f"{letter}H": pair[0], f"{letter}W": pair[1]}
        members = " ".join(
            f"static constexpr auto {k} = {v};" for k, v in {**sizes, **placed.share.sizes, **more}.items()
        )
        self._structs.append(f"struct Step{len(self._structs)} {{ {members} }};")
        return f"Step{len(self._structs) - 1}"

    def _heavy(self, step: Step, node: Heavy) -> Iterator[str]:
        placed, real = self._placed[step], self._real_lanes(step)
        source, count = self._shared(step.source) if step.source else "", placed.share.sizes.get("L", 4)
        if isinstance(node, Dense) and step in self._chain.piped:
            yield from self._piped(step, node)
        elif isinstance(node, Dense):
            sizes = self._struct(step, node, {"GROUPS": node.depth // GROUP, "GROUPED": int(bool(node.block))})
            staged = "weights" in placed.at
            weights = self._shared(step, "weights", "Pack<pair, 4>") if staged else self._weights(step, node)
            spare = f"shared_at<Floats<4>>({self._layout.spare})"
            yield f"dense<{sizes}>({source}, {weights}, pieces({real}, 16), {spare}, {self._sink(step, 4)});"
        elif isinstance(node, Depthwise) and node.in_float:
            sizes, weights = self._struct(step, node, {"MAX": 0}), self._shared(step, "weights", "float")
            yield f"depthwise<{sizes}>({source}, {weights}, {self._sink(step, count)});"
        elif isinstance(node, Depthwise):
            sizes = self._struct(step, node, {"MAX": int(node.weights is None)})
            weights = "(half*)nullptr" if node.weights is None else self._shared(step, "weights")
            # The sums are in fp16, and what follows could hide their overflow.
            start = ["if (inside) watch.see(given);"] * bool(step.members) + [
                f"const auto root = widen<{count}>(given);"
            ]
            yield f"depthwise<{sizes}>({source}, {weights}, {self._sink(step, count, given='Halves', start=start)});"
        elif isinstance(node, Average):
            start = ["auto root = given;", f"EACH({count}) root.at[i] *= __fdividef(1.f, {self._divisor(node)});"]
            yield f"window_sums<{self._struct(step, node, {})}>({source}, {self._sink(step, count, start=start)});"
        elif isinstance(node, Total):
            sums = f"{self.arguments.kept(node)} + image * {node.lanes} + {self._first_lane(step)}"
            yield f"add_to_sums<{self._struct(step, node, {})}>({source}, {sums}, {real});"
        elif isinstance(node, Across):
            sizes = self._struct(step, node, {"KIND": f"Row::{node.kind}", "COUNT": node.count, "RUNS": node.runs})
            rest = f"shared_at<float>({self._layout.spare}), {self.arguments.number(node.epsilon)}"
            yield f"across_channels<{sizes}>({source}, {rest}, {self._sink(step, count)});"
        elif isinstance(node, Attention):
            yield self._attention(step, node)

    def _piped(self, step: Step, node: Dense) -> Iterator[str]:
        sizes = self._struct(step, node, {"GROUPS": node.depth // GROUP, "OUTPUTS": rounded(node.lanes, 32)})
        weights = f"{self.arguments.panels(node)} + {self._first_lane(step)} * 64"
        source, real = self._shared(step.source) if step.source else "nullptr", f"pieces({self._real_lanes(step)}, 32)"
        yield f"piped_dense<{sizes}>({source}, {weights}, {real} * 32, {self._layout.spare},"
        yield f"{self._shared(step, 'barriers', 'Barrier')},"
        yield "[&](int ty, int tx, int input, half* to) {"
        yield from () if step.source else self._feed(step, node)
        yield f"}}, {self._sink(step, GROUP)});"

    def _feed(self, step: Step, node: Dense) -> Iterator[str]:
        """Copies eight of a window's inputs, which go by tap and then by lane."""
        (lines, at), source, window = self._locate(step, GROUP), node.sources[0], node.window
        depth = node.depth * math.prod(window.sizes)
        checks = ["inside", *[f"input < {depth}"] * bool(depth % 64)]
        yield from lines[1:]
        if window == POINT:
            at = at._replace(c="input")
        else:
            # Where a panel lies within one tap, all threads find it alike.
            yield f"const int tap = quotient(input{' / 64 * 64' * (not node.depth % 64)}, {node.depth});"
            for axis, (name, own, part) in enumerate((("row", at.y, "quotient"), ("column", at.x, "rest"))):
                reach = f"{part}(tap, {window.sizes[1]}) * {window.dilations[axis]}"
                yield f"const int {name} = {own} * {window.strides[axis]} - {window.before[axis]} + {reach};"
                checks.append(f"(unsigned){name} < {self._size(source.extent[1 + axis])}")
            at = Point(at.n, "row", "column", f"(input - tap * {node.depth})", GROUP)
        yield f"copy_async(to, {self._expressions(step, at).address(source, at)}, {' && '.join(checks)});"

    def _divisor(self, node: Average) -> str:
        window, counts = node.window, []
        if node.counts_padding:
            return str(math.prod(window.sizes))
        for axis, name in enumerate("yx" if self._chain.spans == "image" else ""):
            start = f"{name} * {window.strides[axis]} - {window.before[axis]}"
            end = f"min({start} + {window.sizes[axis]}, {self._size(node.sources[0].extent[1 + axis])})"
            counts.append(f"({end} - max({start}, 0))")
        return " * ".join(counts) or "1"

    def _attention(self, step: Step, node: Attention) -> str:
        pitches = {f"{letter}_PITCH": one.lanes for letter, one in zip("QKV", node.sources, strict=True)}
        sizes = self._struct(step, node, {"D": rounded(node.head_size, 16), "REAL": node.head_size, **pitches})
        tokens = [" * ".join(map(self._size, one.extent[1:])) for one in node.sources]
        first = self._first_lane(step)
        starts = (
            f"{self.arguments.kept(one)} + (long long)image * {count} * {one.lanes} + {start} + {first}"
            for one, count, start in zip(node.sources, tokens, node.starts, strict=True)
        )
        rest = f"x0, {tokens[0]}, {tokens[1]}, {self.arguments.number(node.scale)}"
        rest += f", shared_at<half>({self._layout.spare}), {self._mask(node, first)}"
        return f"attend<{sizes}>({', '.join(starts)}, {rest}, {self._sink(step, 4)});"

    def _mask(self, node: Attention, first_lane: str) -> str:
        if not (mask := node.mask):
            return "[](int, int, int) { return 0.f; }"
        index, (n, h, w) = "0LL", mask.extent
        places = "image", f"head + {first_lane} / {rounded(node.head_size, 16)}", "query", "key"
        for size, place in zip((n, mask.channels, h, w), places, strict=True):
            index = index if size == 1 else f"({index} * {self._size(size)} + {place})"
        one = f"element(fetch({self.arguments.input(mask, INPUT_TYPES[mask.dtype.name])} + {index}))"
        watching = "watch.see(one);" * node.watches_mask
        return f"[&](int head, int query, int key) {{ Floats<1> one = {{{one}}}; {watching} return one.at[0]; }}"


def _filler(step: Step) -> str:
    """What a buffer holds beyond the image."""
    reader = step.user.heavy if step.user and step.user.source is step else None
    return "LOWEST" if isinstance(reader, Depthwise) and reader.weights is None else "0"
