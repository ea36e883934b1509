"""Counter-based noise: Philox4x32-10 of Salmon, Moraes, Dror and Shaw (SC11, 2011), then Box and Muller's transform."""

from __future__ import annotations

import math
from collections.abc import Sequence

from solvers.tracing.graph import ROW, Node, apply, cast, concat, const, gather, given, spread, where
from solvers.tracing.operations import BITS, REAL, Op

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_EXACT, _FAST = (Op.SQRT, Op.LOG2, Op.COS, Op.SIN), (Op.FAST_SQRT, Op.FAST_LOG2, Op.FAST_COS, Op.FAST_SIN)
STEPS, SAVES = 0, 1  # separate streams, so that saving never changes a path


def philox(counter: Sequence[Node], key: Sequence[Node]) -> list[Node]:
    a, b, c, d = counter
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = (
            (apply(Op.MULHI, word, m), apply(Op.MULLO, word, m)) for word, m in zip((a, c), _MULTIPLIERS, strict=True)
        )
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = [word + increment for word, increment in zip(key, _KEY_INCREMENTS, strict=True)]
    return [a, b, c, d]


def box_muller(first: Node, second: Node, single_precision: bool) -> list[Node]:
    """Two standard normals from two random words; the half keeps the logarithm finite."""
    sqrt, log2, cos, sin = _FAST if single_precision else _EXACT
    uniform = cast(first, REAL) * 2.0**-32 + 2.0**-33
    radius = apply(sqrt, abs(apply(log2, uniform)) * (2 * math.log(2)))
    angle = cast(second, REAL) * (2 * math.pi * 2.0**-32) - math.pi
    return [radius * apply(cos, angle), radius * apply(sin, angle)]


def positions_per_block(count: int) -> int:
    """One or two normals leave enough of a block's four words for the positions that follow."""
    return 4 // count if count <= 2 else 1


def normals(count: int, stream: int, position: Node, single_precision: bool, offset: int | None = None) -> Node:
    """Normals that depend only on the seed, the trajectory's number, `stream` and `position`.

    With an `offset` they are those of `position + offset`, and `position` must be the first of its block. The
    positions of one block then share their work.
    """
    blocks, sharing, number = -(-count // 4), positions_per_block(count), cast(position, BITS)
    trajectory = ROW + given("first_trajectory", BITS)
    block = number if sharing == 1 else apply(Op.MULHI, number, 2**32 // sharing)
    counter = [trajectory, block, const(range(blocks), BITS), const(stream, BITS)]
    words = philox(counter, [given("seed_low", BITS), given("seed_high", BITS)])
    if sharing == 1:
        lanes = [*box_muller(words[0], words[1], single_precision), *box_muller(words[2], words[3], single_precision)]
        return gather(concat([spread(lane, blocks) for lane in lanes]), (i % 4 * blocks + i // 4 for i in range(count)))

    place = number if offset is None else const(offset, BITS)
    late = apply(Op.NE, place & sharing // 2, 0)
    pair = box_muller(where(late, words[2], words[0]), where(late, words[3], words[1]), single_precision)
    return concat(pair) if count == 2 else where(apply(Op.NE, place & 1, 0), pair[1], pair[0])
