"""The part of a summary that one trajectory computes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from solvers.statistics import LARGEST, SMALLEST
from solvers.stepping.dense import DenseOutput
from solvers.stepping.program import Frame
from solvers.summaries import ALONG_PATH, AT_SAVES, OF_ENSEMBLE
from solvers.traced_model import TracedSummary, in_window
from solvers.tracing.graph import (
    OPEN,
    Node,
    apply,
    concat,
    const,
    gather,
    given,
    is_finite,
    reduce,
    spread,
    stack,
    take,
    where,
)
from solvers.tracing.operations import INT, Op

_SAMPLES = 4  # intervals of a step in which an extreme is looked for
_REFINEMENTS = (1 / 8, 1 / 64)


class Summaries:
    def __init__(self, summaries: Sequence[TracedSummary], dense: DenseOutput) -> None:
        self.summaries, self.dense, self.clock = summaries, dense, dense.clock
        self.signs = {i: 1 if s.kind == "maximum" else -1 for i, s in enumerate(summaries) if s.kind in ALONG_PATH[:2]}

    def start(self, v: Frame) -> None:
        for i in self.signs:
            v[f"extreme{i}"] = spread(const(-np.inf), self.summaries[i].expression.size)
        for i, summary in enumerate(self.summaries):
            if summary.kind == "squares":
                copies = 1 if summary.tangents is None else 1 + summary.tangents.size // summary.expression.size
                v[f"squares{i}"] = spread(const(0), copies)

    def after_step(self, v: Frame, ends: Node, reach: Node) -> None:
        """Where the last step `ends`, update the extremes with it, up to its share `reach`."""
        for i, sign in self.signs.items():
            summary = self.summaries[i]
            best = self._highest(v, sign * summary.expression, reach)
            counts = ends & in_window(i, v.t_from + 0.5 * v.length) if summary.windowed else ends
            v[f"extreme{i}"] = where(counts, apply(Op.MAXIMUM, best, v[f"extreme{i}"]), v[f"extreme{i}"])

    def _highest(self, v: Frame, expression: Node, reach: Node) -> Node:
        def value(share: Node) -> Node:
            return self.dense.observe_each(v, share * reach, expression)

        where_best, best = const(0), value(const(0))
        if not self.dense.terms:  # a chord
            return apply(Op.MAXIMUM, best, value(const(1)))
        for share in (const(k / _SAMPLES) for k in range(1, _SAMPLES + 1)):
            where_best, best = where(value(share) > best, share, where_best), apply(Op.MAXIMUM, value(share), best)
        for gap in _REFINEMENTS:  # move to the top of the parabola through three points
            centre = apply(Op.FMIN, apply(Op.FMAX, where_best, gap), 1 - gap)
            left, middle, right = value(centre - gap), value(centre), value(centre + gap)
            top = apply(
                Op.FMIN, apply(Op.FMAX, centre + 0.5 * gap * (right - left) / (2 * middle - left - right), 0), 1
            )
            where_best, best = where(value(top) > best, top, where_best), apply(Op.MAXIMUM, value(top), best)
        return best

    def of_path(self, v: Frame) -> dict[int, Node]:
        """The finished summaries of this trajectory, each followed by its derivatives.

        An event that stops the trajectory also ends its windows.
        """
        t0, end, results = self.clock.of_span("t0"), v.halt_time, {}
        for i, summary in enumerate(self.summaries):
            if summary.kind == "squares":
                results[i] = v[f"squares{i}"]
            if summary.kind not in ALONG_PATH:
                continue
            (last,) = self.clock.system.at(end, v.u, summary.with_tangents)
            if i in self.signs:
                best = (
                    v[f"extreme{i}"] if summary.windowed else apply(Op.MAXIMUM, v[f"extreme{i}"], self.signs[i] * last)
                )
                results[i] = where(best > -np.inf, self.signs[i] * best, np.nan)
            elif summary.kind == "integral":
                results[i] = last
            elif summary.windowed:
                low, high = given(f"window{i}_start"), given(f"window{i}_end")
                start, stop = (apply(Op.FMIN, apply(Op.FMAX, t, low), high) for t in (t0, end))
                results[i] = last / (stop - start)
            else:
                results[i] = last / (end - t0)
        return results

    def of_save(self, v: Frame, t: Node, u: Node) -> list[Node]:
        """Take in a save. What comes back is stored: values, or for some statistics the numbers of their bins."""
        rows = []
        for i, summary in enumerate(self.summaries):
            (x,) = self.clock.system.at(t, u, summary.with_tangents)
            if summary.kind in OF_ENSEMBLE:
                binned = {"moments": lambda i, x: x, "histogram": _even_bin, "quantiles": _logarithmic_bin}
                rows.append(where(is_finite(x), binned[summary.kind](i, x), np.nan))
            elif summary.kind == AT_SAVES:
                rows.append(where(is_finite(u[0]), x, np.nan))
            elif summary.kind == "squares":
                v[f"squares{i}"] = v[f"squares{i}"] + squares(i, summary, v.slot, x)
        return rows


def squares(i: int, summary: TracedSummary, slot: Node, x: Node) -> Node:
    """One save's part of a sum of squares and of its derivatives. `x` has the expression and its own."""
    width, is_save = summary.expression.size, slot < given("saves", INT)  # the last slot may be the span's end
    first = where(is_save, slot, 0) * width
    tables = (
        given(f"{name}{i}", size=OPEN, shared=shared)
        for name, shared in zip(("observed", "weights"), summary.shares, strict=True)
    )
    observed, weights = (stack([take(table, first + k) for k in range(width)]) for table in tables)
    counts, residual = is_save & apply(Op.EQ, observed, observed), gather(x, range(width)) - observed
    total = reduce(Op.ADD, where(counts, weights * residual * residual, 0))
    if x.size == width:
        return total
    elements = np.arange(width, x.size) % width
    terms = gather(2 * weights * residual, elements) * gather(x, range(width, x.size))
    return concat([total, reduce(Op.ADD, where(gather(counts, elements), terms, 0), x.size // width - 1)])


def _even_bin(i: int, x: Node) -> Node:
    """0 below the range, and `bins + 1` above."""
    low, high, bins = given(f"low{i}"), given(f"high{i}"), given(f"bins{i}")
    inside = apply(Op.FMIN, apply(Op.FLOOR, (x - low) * bins / (high - low)) + 1, bins)
    return where(x < low, 0, where(x < high, inside, bins + 1))


def _logarithmic_bin(i: int, x: Node) -> Node:
    width, half = given(f"width{i}"), given(f"half{i}")
    outwards = apply(Op.FLOOR, (apply(Op.LOG, abs(x)) - math.log(SMALLEST)) / width) + 1
    outwards = where(abs(x) > LARGEST, half, apply(Op.FMAX, outwards, 0))
    return half + where(x < 0, -outwards, outwards)
