"""The square of an LU's last rows and columns, which have filled in.

It goes a panel of pivots at a time, which reads and writes it that much less often. A team inverts a small one instead,
so that a solve is one product and not a chain of waits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from solvers.tracing.operations import BOOL, INT, REAL, Op
from solvers.tracing.sparse_lu import PANEL

if TYPE_CHECKING:
    from solvers.lowering.statements import Writer

Index = int | str
_MOST_INVERTED = 48  # a row must fit a thread's registers


def reciprocal(w: Writer, x: str) -> str:
    return w.operation(Op.RECIPROCAL, REAL, [x])


class DenseTail:
    """`a` names an element. Each row has room for one more, where an inverted square keeps its pivot."""

    def __init__(self, w: Writer, size: int, a: Callable[[Index, Index], str]) -> None:
        self._w, self._size, self._a = w, size, a
        self.is_inverted = 0 < size <= min(w.team_size, _MOST_INVERTED)

    def factor(self) -> None:
        if self.is_inverted:
            self._invert()
        elif self._size:
            with self._w.loop(0, self._size // PANEL, unroll=1) as number:
                first = self._w.integer(f"{number} * {PANEL}")
                self._factor_panel(first)
                self._update_beyond(first)

    def _factor_panel(self, first: str) -> None:
        w, a, panel = self._w, self._a, range(PANEL)
        at = [f"{first} + {b}" for b in panel]
        # Every thread factors the panel's own square, which is quicker than waiting for one to.
        square = [[w.let(REAL, a(i, j)) for j in at] for i in at]
        inverses = []
        for k in panel:
            inverses.append(w.let(REAL, reciprocal(w, square[k][k])))
            for i in panel[k + 1 :]:
                w.set(square[i][k], f"{square[i][k]} * {inverses[k]}")
                for j in panel[k + 1 :]:
                    w.set(square[i][j], f"{square[i][j]} - {square[i][k]} * {square[k][j]}")
        with w.shared_loop(f"{first} + {PANEL}", self._size) as other:
            lower: list[str] = []
            upper: list[str] = []
            for k in panel:
                left = "".join(f" - {lower[j]} * {square[j][k]}" for j in range(k))
                above = "".join(f" - {square[k][j]} * {upper[j]}" for j in range(k))
                lower.append(w.let(REAL, f"({a(other, at[k])}{left}) * {inverses[k]}"))
                upper.append(w.let(REAL, f"{a(at[k], other)}{above}"))
                w.set(a(other, at[k]), lower[k])
                w.set(a(at[k], other), upper[k])
        w.barrier()
        for i in panel[1:]:
            for j in panel:
                w.set_once(a(at[i], at[j]), square[i][j])

    def _update_beyond(self, first: str) -> None:
        w, a, pivots, rest = self._w, self._a, [f"{first} + {b}" for b in range(PANEL)], f"{first} + {PANEL}"
        with w.shared_loop(rest, self._size, axis=0) as row:
            lower = [w.let(REAL, a(row, k)) for k in pivots]
            with w.shared_loop(rest, self._size, axis=1) as column:
                products = (f" - {x} * {a(k, column)}" for x, k in zip(lower, pivots, strict=True))
                w.set(a(row, column), a(row, column) + "".join(products))
        w.barrier()

    def _invert(self) -> None:
        """Gauss-Jordan elimination, with a row in each member's registers. It turns by one column at every pivot."""
        w, a, size = self._w, self._a, self._size
        one, zero = w.literal(1, REAL), w.literal(0, REAL)
        own = w.integer(w.operation(Op.WHERE, INT, [f"(member < {size})", "member", "0"]))
        row, pivot = [w.let(REAL, a(own, j)) for j in range(size)], w.let(REAL, one)
        w.barrier()
        with w.loop(0, size, unroll=1) as k:
            leads = w.let(BOOL, f"member == {k}")
            for j, element in enumerate(row):
                w.set_if(leads, a(k, j), element)
            w.barrier()
            with w.shared_loop(0, size):
                w.set(pivot, w.operation(Op.WHERE, REAL, [leads, row[0], pivot]))
                ratio = f"{row[0]} * {reciprocal(w, a(k, 0))}"
                multiplier = w.let(REAL, w.operation(Op.WHERE, REAL, [leads, zero, ratio]))
                for j in range(1, size):
                    w.set(row[j - 1], f"{row[j]} - {multiplier} * {a(k, j)}")
                w.set(row[-1], w.operation(Op.WHERE, REAL, [leads, one, f"-{multiplier}"]))
        w.barrier()
        with w.shared_loop(0, size) as i:
            scale = w.let(REAL, reciprocal(w, pivot))
            for j, element in enumerate(row):
                w.set(a(i, j), f"{element} * {scale}")
            w.set(a(i, size), pivot)
        w.barrier()

    def solve(self, x: Callable[[Index], str]) -> None:
        if self.is_inverted:
            self._multiply(x)
        elif self._size:
            self._substitute(x, forwards=True)
            self._substitute(x, forwards=False)

    def _multiply(self, x: Callable[[Index], str]) -> None:
        w = self._w
        total = w.let(REAL, w.literal(0, REAL))
        with w.shared_loop(0, self._size) as i:
            halves = (" + ".join(f"{self._a(i, j)} * {x(j)}" for j in range(odd, self._size, 2)) for odd in (0, 1))
            w.set(total, "({}) + ({})".format(*halves))
        w.barrier()
        with w.shared_loop(0, self._size) as i:
            w.set(x(i), total)
        w.barrier()

    def _substitute(self, x: Callable[[Index], str], forwards: bool) -> None:
        w, a, size = self._w, self._a, self._size
        with w.loop(0, size // PANEL, unroll=1) as number:
            first = w.integer(f"{number} * {PANEL}" if forwards else f"{size - PANEL} - {number} * {PANEL}")
            known: dict[str, str] = {}

            def remainder(i: str) -> str:
                return x(i) + "".join(f" - {a(i, k)} * {value}" for k, value in known.items())

            for k in (f"{first} + {b}" for b in range(PANEL)[:: 1 if forwards else -1]):
                known[k] = w.let(REAL, remainder(k) if forwards else f"({remainder(k)}) * {a(k, k)}")
            w.barrier()
            for k, value in known.items():
                w.set_once(x(k), value)
            with w.shared_loop(f"{first} + {PANEL}" if forwards else 0, size if forwards else first) as i:
                w.set(x(i), remainder(i))
            w.barrier()
