"""The product of a shared matrix with a vector in each lane, in tiles whose sums stay in registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_TILE_ROWS, _TILE_BYTES = 6, 64  # twelve of AVX2's sixteen registers


@intrinsic(prefer_literal=True)
def matrix_product(_: Any, result: Any, matrix: Any, vector: Any, rows: Any, columns: Any, lanes: Any) -> Any:
    """`result` and `vector` are workspaces with a row of lanes for each element."""
    if not all(isinstance(size, types.IntegerLiteral) for size in (rows, columns, lanes)):
        return None
    width = 8 * _TILE_BYTES // matrix.dtype.bitwidth
    strips, (whole_tiles, last_rows) = lanes.literal_value // width, divmod(rows.literal_value, _TILE_ROWS)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        kind, index = ir.VectorType(context.get_data_type(matrix.dtype), width), cgutils.intp_t
        outputs, inputs = (builder.bitcast(arguments[i], kind.as_pointer()) for i in (0, 2))
        entries = context.make_array(matrix)(context, builder, arguments[1]).data
        name = f"llvm.fmuladd.v{width}f{matrix.dtype.bitwidth}"
        multiply_add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)

        def place(array: Any, row: Any, stride: int, column: Any) -> Any:
            return builder.gep(array, [builder.add(builder.mul(row, index(stride)), column)])

        def in_all_lanes(number: Any) -> Any:
            first = builder.insert_element(kind(None), number, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, width)(None))

        def tile(first_row: Any, height: int, strip: Any) -> None:
            rows = [builder.add(first_row, index(k)) for k in range(height)]
            totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
            with cgutils.for_range(builder, index(columns.literal_value)) as column:
                x = builder.load(place(inputs, column.index, strips, strip))
                for row, total in zip(rows, totals, strict=True):
                    entry = in_all_lanes(builder.load(place(entries, row, columns.literal_value, column.index)))
                    builder.store(builder.call(multiply_add, [entry, x, builder.load(total)]), total)
            for row, total in zip(rows, totals, strict=True):
                builder.store(builder.load(total), place(outputs, row, strips, strip))

        with cgutils.for_range(builder, index(strips)) as strip:
            with cgutils.for_range(builder, index(whole_tiles)) as tiles:
                tile(builder.mul(tiles.index, index(_TILE_ROWS)), _TILE_ROWS, strip.index)
            tile(index(whole_tiles * _TILE_ROWS), last_rows, strip.index)

    return types.none(result, matrix, vector, rows, columns, lanes), emit
