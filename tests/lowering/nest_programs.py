"""Generates programs of stencils, products and affine loops, for the passes that reorder work.

The arrays hold integers, which wrap, so any order of a sum is exact and any fault shows. `a`, `b`
and `c` are square, and `u` and `v` as long as their side. Every index is in bounds by construction.
"""

import random

import numpy as np

NAMES = "a", "b", "c", "u", "v", "n"
MARGIN = 2


def inputs(n, dtype="i8", seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(-9, 10, (3, n, n)).astype(dtype)
    u, v = rng.integers(-9, 10, (2, n)).astype(dtype)
    return dict(zip(NAMES, (a.copy(), b.copy(), c.copy(), u.copy(), v.copy(), n)))


class Writer:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0
        self.matrices, self.vectors, self.scalars = ["a", "b", "c"], ["u", "v"], []

    def pick(self, *options):
        return self.rng.choice(options)

    def recent(self, names):
        return names[-1] if self.rng.random() < 0.4 else self.rng.choice(names)

    def fresh(self, names):
        self.count += 1
        names.append(f"t{self.count}")
        return names[-1]

    def combine(self, term):
        text = term()
        for _ in range(self.rng.randint(0, 2)):
            text = self.pick("{} + {}", "{} - {}", "({}) * {}", "np.maximum({}, {})").format(
                text, term()
            )
        return text

    def shift(self):
        return self.pick(0, 0, 0, 0, 1, -1, 2, -2)

    def span(self, shift=None):
        shift = self.shift() if shift is None else shift
        return f"{MARGIN + shift}:n - {MARGIN - shift}"

    # Whole arrays.

    def matrix(self):
        m, v = self.recent(self.matrices), self.recent(self.vectors)
        rare = f"{m}.T", f"{m}[::-1]", f"{m}[1]", f"{m}[:, 1:2]", *self.scalars[-1:]
        return self.pick(*[m] * 8, v, f"{v}[:, None]", f"{v}[:, None]", self.pick(*rare))

    def full(self):
        return f"{self.recent(self.matrices)} + {self.combine(self.matrix)}"

    def window(self):
        return f"{self.recent(self.matrices)}[{self.span()}, {self.span()}]"

    def array_statement(self):
        m, v, update = self.recent(self.matrices), self.recent(self.vectors), self.pick("=", "+=")
        match self.rng.randrange(14):
            case 11 | 12:
                value, made = self.combine(self.window), self.fresh([])
                reads = (
                    f"{made}[{self.span(self.pick(-2, -1, 1, 2))}, {self.span()}]" for _ in "ab"
                )
                start = self.pick("np.zeros_like(a)", f"{m} // 3")
                edge = self.pick("", f"{made}[1] = {made}[2]\n", f"{made}[-2] += {v}\n")
                return (
                    f"{made} = {start}\n{made}[{self.span()}, {self.span()}] {update} {value}\n"
                    f"{edge}{self.window()} {self.pick('=', '+=')} {' - '.join(reads)}"
                )
            case 13:
                few = f"{self.pick(2, 3, 4)}"
                value = self.pick(
                    f"{m}[:, :{few}].sum(1, a.dtype)", f"{m}[:{few}].max(0)", "u[:4].max()"
                )
                return self.pick(
                    f"{v}[:] += {value}", f"{m}[:, :{few}] += {v}[:, None] * u[:{few}]"
                )
            case 0:
                value = self.pick(self.full(), f"({self.full()}) // 3", f"{m}.copy()")
                return f"{self.fresh(self.matrices)} = {value}"
            case 1 | 2:
                value, made = self.combine(self.window), self.fresh(self.matrices)
                return f"{made} = np.zeros_like(a)\n{made}[{self.span()}, {self.span()}] = {value}"
            case 3 | 4 | 5:
                return f"{self.window()} {update} {self.combine(self.window)}"
            case 6:
                return f"{m}[:] {update} {self.combine(self.matrix)}"
            case 7:
                return self.pick(f"{m}[0] = {m}[1]", f"{m}[:, -1] = {m}[:, 0]", f"{m}[-1] += {v}")
            case 8:
                value = f"({self.full()}).{self.pick('sum(dtype=a.dtype)', 'max()')}"
                return f"{self.fresh(self.scalars)} = {value}"
        axis, full = self.pick(0, 1), self.full()
        value = self.pick(
            f"({full}).sum({axis}, a.dtype)", f"({full}).max({axis})", f"{m} @ {v}", f"{v} @ {m}"
        )
        return (
            self.pick(f"{v}[:] {update} {value}", None) or f"{self.fresh(self.vectors)} = {value}"
        )

    # Loops.

    def index(self, counters):
        counter = self.rng.choice(counters)
        return self.pick(*[f"{counter} + {self.shift()}"] * 8, f"n - 1 - {counter}", "1")

    def element(self, counters):
        rows, columns = (
            self.index(counters[:1] * 3 + counters),
            self.index(counters[-1:] * 3 + counters),
        )
        matrix = f"{self.rng.choice(self.matrices)}[{rows}, {columns}]"
        return self.pick(matrix, matrix, matrix, f"{self.rng.choice(self.vectors)}[{columns}]")

    def line(self, counters, span):
        m, at, span = self.rng.choice(self.matrices), self.index(counters), span or self.span()
        return self.pick(
            f"{m}[{at}, {span}]", f"{m}[{span}, {at}]", f"{m}[{span}, {at}]", f"v[{span}]"
        )

    def loop_statement(self, counters):
        update, span = self.pick("=", "+=", "+="), self.pick(None, None, f":{counters[0]}", ":")

        def element():
            return self.element(counters)

        def line():
            return self.line(counters, span)

        match self.rng.randrange(8):
            case 0 | 1 | 2 if len(counters) < 3:
                return self.loop(counters)
            case 3 | 4:
                return f"{line()} {update} {self.combine(line)} * {self.pick('3', element())}"
            case 5:
                return f"{element()} {update} {line()} @ {line()}"
            case 6:
                test = self.pick(f"{element()} > 0", f"{self.rng.choice(counters)} > 5", "n > 9")
                return f"if {test}:\n{indent(self.loop_statement(counters))}"
        return f"{element()} {update} {self.combine(element)}"

    def loop(self, counters=()):
        name, (low, high) = "ijk"[len(counters)], (MARGIN, f"n - {MARGIN}")
        ranges = [f"{low}, {high}"] * 4 + [f"{high} - 1, {low} - 1, -1", f"{low}, {high}, 2"]
        ranges += [
            r for c in counters for r in (f"{low}, {c}", f"{c} + 1, {high}", f"{c} + 3, {high}")
        ]
        body = [self.loop_statement([*counters, name]) for _ in range(self.pick(1, 1, 1, 2, 3))]
        return f"for {name} in range({self.rng.choice(ranges)}):\n{indent(*body)}"

    # Time steps.

    def sweep(self):
        m, other, update = (
            self.recent(self.matrices),
            self.recent(self.matrices),
            self.pick("=", "+="),
        )
        row, columns = self.pick(0, 1, 3, -1, -2), self.span()
        near = row + (1 if row >= 0 else -1) * self.pick(0, 1, 2)
        match self.rng.randrange(12):
            case 0:
                return f"{m}[{row}] {update} {self.pick(f'{other}[{near}]', 't', 'v')}"
            case 1:
                return f"{m}[:, {row}] {update} {other}[:, {near}]"
            case 2:
                return self.pick(f"u[t % 4] = {m}[{row}, 1]", f"{m}[{row}, 2] += t + v[0]")
            case 3:
                return f"{m}[:] {update} {other}{self.pick('', ' * t', '[1]', '.T')}"
            case 4:
                rows = self.pick("1:n - 3:2", "3:n - 1:2")
                return f"{m}[2:n - 2:2, {columns}] {update} {other}[{rows}, 1:2]"
            case 5:
                return f"v[{self.span()}] {update} {self.pick('u', 'v')}[{self.span()}] - 1"
        return f"{self.window()} {update} {self.combine(self.window)}"


def time_loop(seed):
    """The source of a loop of `steps` trips, each of which sweeps the arrays a few times."""
    writer = Writer(seed)
    body = [writer.sweep() for _ in range(writer.rng.randint(1, 5))]
    return f"for t in range(steps):\n{indent(*body)}\nn, a"


def indent(*statements):
    return "\n".join(f"    {line}" for text in statements for line in text.splitlines())


def generate(seed):
    """The source of a program, for `tables.load`."""
    writer = Writer(seed)
    if writer.rng.random() < 0.5:
        body = [writer.loop() for _ in range(writer.pick(1, 1, 2))]
    else:
        body = [writer.array_statement() for _ in range(writer.rng.randint(2, 7))]
    made = [names[-1] for names in (writer.matrices, writer.vectors, writer.scalars) if names]
    return "\n".join([*body, ", ".join(["n", "a", *(m for m in made if writer.pick(0, 1, 1))])])
