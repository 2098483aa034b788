"""The few vector operations of the search, written in LLVM, which fits them to any processor.

Numba's own vectoriser does not pay on loops this short. None of these checks its bounds.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The children of a node, and the points that are measured at once.
FAN = 8
RUN = 32

_DOUBLE, _INT, _LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
# Sums of squares start here: far below any bound, but clear of the subnormal numbers.
_ALMOST_ZERO = 1e-305


class _Vectors:
    """Emits code on vectors of one length."""

    def __init__(self, context: Any, builder: Any, signature: Any, lanes: int) -> None:
        self._context, self._builder, self._signature = context, builder, signature
        self.lanes = lanes
        self.floats, self.ints = ir.VectorType(_DOUBLE, lanes), ir.VectorType(_INT, lanes)
        self.numbers = ir.Constant(self.ints, list(range(lanes)))

    def array(self, arguments: Any, position: int) -> Any:
        kind = self._context.make_array(self._signature.args[position])
        return kind(self._context, self._builder, arguments[position])

    def length(self, array: Any, axis: int) -> Any:
        return self._builder.extract_value(array.shape, axis)

    def at(self, array: Any, offset: Any, kind: Any) -> Any:
        return self._builder.bitcast(self._builder.gep(array.data, [offset]), kind.as_pointer())

    def load(self, array: Any, offset: Any, kind: Any) -> Any:
        return self._builder.load(self.at(array, offset, kind), align=8, typ=kind)

    def store(self, array: Any, offset: Any, vector: Any) -> None:
        self._builder.store(vector, self.at(array, offset, vector.type), align=8)

    def repeat(self, value: Any) -> Any:
        blank = ir.Constant(ir.VectorType(value.type, self.lanes), ir.Undefined)
        first = self._builder.insert_element(blank, value, _LANE(0))
        zeros = ir.Constant(ir.VectorType(_LANE, self.lanes), None)
        return self._builder.shuffle_vector(first, blank, zeros)

    def larger(self, a: Any, b: Any) -> Any:
        return self._builder.select(self._builder.fcmp_ordered(">", a, b), a, b)

    def least(self, vector: Any) -> Any:
        """The least of some floats, by halves. LLVM's own reductions are slower."""
        builder, lanes = self._builder, self.lanes
        while lanes > 1:
            lanes //= 2
            low, high = (
                builder.shuffle_vector(
                    vector, vector, ir.VectorType(_LANE, lanes)(list(range(first, first + lanes)))
                )
                for first in (0, lanes)
            )
            vector = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(vector, _LANE(0))

    def sum_of_squares(self, queries: Any, query: Any, difference: Any) -> Any:
        """The sum over the axes of `difference(axis, the query's coordinate)` squared."""
        builder, dimensions = self._builder, self.length(queries, 1)
        total = cgutils.alloca_once(builder, self.floats)  # type: ignore[no-untyped-call]
        builder.store(self.repeat(_DOUBLE(_ALMOST_ZERO)), total)
        with cgutils.for_range(builder, dimensions) as loop:
            offset = builder.add(builder.mul(query, dimensions), loop.index)
            gap = difference(loop.index, self.repeat(self.load(queries, offset, _DOUBLE)))
            square = builder.fmul(gap, gap, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), square, flags=["contract"]), total)
        return builder.load(total)


def _measure_boxes(
    _: Any, boxes: Any, node: Any, queries: Any, query: Any, gaps: Any, level: Any
) -> Any:
    """Set `gaps[level]` to the bits of the squared distances to a node's children.

    The last bits of each give way to the child's number, which moves it by under `FAN` ulps.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Vectors(context, builder, signature, FAN)
        boxes, queries, gaps = (code.array(arguments, position) for position in (0, 2, 4))
        first = builder.mul(arguments[1], code.length(boxes, 1))

        def outside(axis: Any, coordinate: Any) -> Any:
            offset = builder.mul(builder.add(first, axis), _INT(2 * FAN))
            low = code.load(boxes, offset, code.floats)
            high = code.load(boxes, builder.add(offset, _INT(FAN)), code.floats)
            gap = code.larger(builder.fsub(low, coordinate), builder.fsub(coordinate, high))
            return code.larger(gap, ir.Constant(code.floats, None))

        bits = builder.bitcast(code.sum_of_squares(queries, arguments[3], outside), code.ints)
        tagged = builder.or_(builder.and_(bits, code.repeat(_INT(-FAN))), code.numbers)
        code.store(gaps, builder.mul(arguments[5], _INT(FAN)), tagged)

    return types.void(boxes, types.int64, queries, types.int64, gaps, types.int64), emit


def _next_gap(_: Any, gaps: Any, level: Any, lowest: Any) -> Any:
    """The least of `gaps[level]` from `lowest` up, or more than any distance if there is none."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, FAN)
        offset = builder.mul(arguments[1], _INT(FAN))
        tagged = code.load(code.array(arguments, 0), offset, code.floats)
        lowest = code.repeat(builder.bitcast(arguments[2], _DOUBLE))
        left = builder.fcmp_ordered(">=", tagged, lowest)
        least = code.least(builder.select(left, tagged, code.repeat(_DOUBLE(math.inf))))
        return builder.bitcast(least, _INT)

    return types.int64(gaps, types.int64, types.int64), emit


def _measure_points(
    _: Any, columns: Any, start: Any, stop: Any, queries: Any, query: Any, squares: Any
) -> Any:
    """Set `squares` to the squared distances to `RUN` points from `start`, and return the least.

    Those from `stop` on are infinite.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, RUN)
        columns, queries, squares = (code.array(arguments, position) for position in (0, 3, 5))

        def difference(axis: Any, coordinate: Any) -> Any:
            offset = builder.add(builder.mul(axis, code.length(columns, 1)), arguments[1])
            return builder.fsub(code.load(columns, offset, code.floats), coordinate)

        total = code.sum_of_squares(queries, arguments[4], difference)
        size = code.repeat(builder.sub(arguments[2], arguments[1]))
        inside = builder.icmp_signed("<", code.numbers, size)
        total = builder.select(inside, total, code.repeat(_DOUBLE(math.inf)))
        code.store(squares, _INT(0), total)
        return code.least(total)

    return types.float64(columns, types.int64, types.int64, queries, types.int64, squares), emit


def _mask_within(_: Any, squares: Any, bound: Any) -> Any:
    """An integer whose bit `i` says that `squares[i] <= bound`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _Vectors(context, builder, signature, RUN)
        squares = code.load(code.array(arguments, 0), _INT(0), code.floats)
        near = builder.fcmp_ordered("<=", squares, code.repeat(arguments[1]))
        return builder.zext(builder.bitcast(near, ir.IntType(RUN)), _INT)

    return types.int64(squares, types.float64), emit


def _lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


measure_boxes: Any = intrinsic(_measure_boxes)
next_gap: Any = intrinsic(_next_gap)
measure_points: Any = intrinsic(_measure_points)
mask_within: Any = intrinsic(_mask_within)
lowest_bit: Any = intrinsic(_lowest_bit)
