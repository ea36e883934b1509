"""The graph's types and operations. NumPy defines what each elementwise operation means."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# REAL is the solve's precision. ROUGH is always float32: step control needs only three digits.
REAL, ROUGH, INT, BITS, BOOL = "real", "rough", "int", "bits", "bool"


def numpy_types(real: Any, rough: Any = np.float32) -> dict[str, Any]:
    return {REAL: np.dtype(real).type, ROUGH: rough, INT: np.int32, BITS: np.uint32, BOOL: np.bool_}


HOST_TYPES = numpy_types(np.float64, np.float64)


class Op(enum.StrEnum):
    """Every operation that a graph can hold."""

    # Leaves: literals, the solve's inputs, the loop's state, and the trajectory's row.
    CONST = "const"
    INPUT = "input"
    VARIABLE = "variable"
    ROW = "row"

    # Operators. Elementwise operations have arguments of one size, or of size 1.
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    TRUEDIV = "truediv"
    QUOTIENT = "quotient"  # a division that lowering makes a product; see `quotients`
    NEG = "neg"
    ABS = "abs"
    LT = "lt"
    LE = "le"
    EQ = "eq"
    NE = "ne"
    AND = "and"
    OR = "or"
    XOR = "xor"
    NOT = "not"
    CAST = "cast"

    # Functions, under the names that NumPy, JAX, torch, C and `math` share.
    SQRT = "sqrt"
    EXP = "exp"
    EXPM1 = "expm1"
    LOG = "log"
    LOG2 = "log2"
    LOG10 = "log10"
    LOG1P = "log1p"
    POW = "pow"
    FLOOR = "floor"
    FMOD = "fmod"
    HYPOT = "hypot"
    COPYSIGN = "copysign"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    ATAN2 = "atan2"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    ERF = "erf"
    ERFC = "erfc"

    # Choices. MAXIMUM and MINIMUM pass NaN on. FMAX and FMIN drop it, at least from their first argument.
    WHERE = "where"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    FMAX = "fmax"
    FMIN = "fmin"

    # For the methods alone. A back end may use hardware approximations, good to about six digits, for the fast ones.
    RECIPROCAL = "reciprocal"  # to a unit in the last place; a GPU takes subnormal numbers as zero
    FAST_RECIPROCAL = "fast_reciprocal"
    FAST_SQRT = "fast_sqrt"
    FAST_LOG2 = "fast_log2"
    FAST_EXP2 = "fast_exp2"
    FAST_SIN = "fast_sin"  # these two take angles in [-pi, pi]
    FAST_COS = "fast_cos"
    ROUGH_RECIPROCAL = "rough_reciprocal"  # of a positive float32 number, to a twentieth; only the GPU kernels have it
    MAGNITUDE = "magnitude"  # the larger of two sizes; it is fast too, and may drop a NaN
    MULHI = "mulhi"  # the two halves of a 32 x 32-bit product
    MULLO = "mullo"

    # Vectors. A matrix is a vector in row-major order.
    GATHER = "gather"  # these two are rearrangements known while tracing
    CONCAT = "concat"
    TAKE = "take"  # one element, or a run of an input's, at an index known only at run time
    REDUCE = "reduce"  # along each row
    MATVEC = "matvec"
    SPARSE_MATVEC = "sparse_matvec"  # with the nonzero entries of a constant matrix
    LU_FACTOR = "lu_factor"  # see `sparse_lu`
    LU_SOLVE = "lu_solve"
    LU_SOUND = "lu_sound"

    # The inputs of a lowered program; see `lowering/lower.py`.
    VALUE = "value"
    VALUES = "values"  # all of one type, packed
    TABLE = "table"
    COLUMN = "column"

    # Teams of threads; see `lowering/teams/`.
    MEMBER = "member"
    BY_MEMBER = "by_member"
    FETCH = "fetch"
    FETCH_PRODUCT = "fetch_product"
    POST = "post"
    COLLECT = "collect"
    BOARD_PRODUCT = "board_product"


def named(names: str) -> tuple[Op, ...]:
    return tuple(map(Op, names.split()))


COMPARISONS = {Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="}
INFIX = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.TRUEDIV: "/", Op.AND: "&", Op.OR: "|", Op.XOR: "^", **COMPARISONS}
OPERATORS: dict[Op, Callable[..., Any]] = {op: getattr(operator, f"__{op}__") for op in (*INFIX, Op.NEG)}
FUNCTIONS = named(
    "sqrt exp expm1 log log2 log10 log1p pow floor fmod hypot copysign "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)
SPECIAL_FUNCTIONS = (Op.ERF, Op.ERFC)
CHOICES = (Op.WHERE, Op.MAXIMUM, Op.MINIMUM, Op.FMAX, Op.FMIN)
APPROXIMATIONS = {op: op.removeprefix("fast_") for op in Op if op.startswith("fast_")}

NUMPY_NAMES = {
    **{op: op.value for op in (*FUNCTIONS, *CHOICES, Op.ABS, Op.RECIPROCAL)},
    **APPROXIMATIONS,
    Op.NOT: "logical_not",
}

MEANING: dict[Op, Callable[..., Any]] = {
    **OPERATORS,
    **{op: getattr(np, name) for op, name in NUMPY_NAMES.items()},
    **{op: np.vectorize(getattr(math, op), otypes=[float]) for op in SPECIAL_FUNCTIONS},
    Op.QUOTIENT: operator.truediv,
    Op.ROUGH_RECIPROCAL: np.reciprocal,
    Op.MAGNITUDE: lambda a, b: np.maximum(abs(a), abs(b)),
    Op.MULHI: lambda a, b: ((np.uint64(a) * np.uint64(b)) >> np.uint64(32)).astype(np.uint32),
    Op.MULLO: lambda a, b: (np.uint64(a) * np.uint64(b)).astype(np.uint32),
    Op.CAST: lambda x: x,  # every result is converted to its node's type
}

# The elementwise operations that a model can contain.
IN_MODELS = frozenset(MEANING) - {*APPROXIMATIONS, *named("reciprocal rough_reciprocal magnitude mulhi mullo")}


def complete(rules: Mapping[Op, T], operations: Iterable[Op] = IN_MODELS) -> Mapping[Op, T]:
    """`rules`, which must have one for each of `operations`: no operation has a default."""
    if missing := sorted(set(operations) - set(rules)):
        raise NotImplementedError(f"there is no rule for {', '.join(missing)}")
    return rules
