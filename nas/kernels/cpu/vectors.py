"""Teaches Numba two types, so that kernels can say which values stay in vector registers.

A *pixel* is one pixel of LANES images: one register. A *tile* is TILE neighbouring pixels. Both take + - *, with
each other and with numbers. This is the only file that speaks LLVM, and none of it is specific to a processor.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Pixel = Any
type Tile = Any
type Pointer = Any  # `pointer[i]` reads or writes an item, and `pointer + i` moves by items

FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
TILE = 4
CACHE_LINE = 64
INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Vector{width}")
        self.width = width


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _floats(kind.width)))
PIXEL, TILED = Vector(LANES), Vector(TILE * LANES)


def _floats(width: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), width)


def _pick(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(indices))(indices))


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """Repeat a number or a pixel until it is `width` long."""
    if not isinstance(kind, Vector):
        number = context.cast(builder, value, kind, types.float32)
        value = builder.insert_element(_floats(1)(ir.Undefined), number, INT32(0))
    count = value.type.count
    return value if count == width else _pick(builder, value, value, [i % count for i in range(width)])


def _widest(*kinds: Any) -> Vector | None:
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda kind: kind.width, default=None)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    width = signature.return_type.width
    return [_widen(context, builder, value, kind, width) for value, kind in zip(values, signature.args, strict=True)]


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # "contract" allows fused multiply-adds and nothing else, so NaN still spreads.
        return getattr(builder, instruction)(*_operands(context, builder, signature, values), flags=("contract",))

    type_callable(symbol)(lambda context: lambda left, right: _widest(left, right))
    for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(symbol, *kinds)(emit)


for _name in ["add", "sub", "mul"]:
    _arithmetic(getattr(operator, _name), f"f{_name}")
    _arithmetic(getattr(operator, f"i{_name}"), f"f{_name}")


@type_callable(operator.add)
def _type_advance(context: Any) -> Any:
    return lambda pointer, items: pointer if isinstance(pointer, types.CPointer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _pointer_to(item: Any) -> Callable[[int], Pointer]:
    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        kind = types.CPointer(item)
        return kind(types.int64), lambda c, b, s, a: b.inttoptr(a[0], c.get_value_type(kind))

    return pointer


pixels, floats, doubles, integers = map(_pointer_to, [PIXEL, types.float32, types.float64, types.int64])


@intrinsic
def record(_: Any, kind: Any, address: Any, index: Any) -> Any:
    """Row `index` of the table of integers at `address`, as the named tuple `kind`."""
    row = types.NamedUniTuple(types.int64, len(kind.instance_class._fields), kind.instance_class)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = builder.inttoptr(values[1], context.get_value_type(row).as_pointer())
        return builder.load(builder.gep(table, [values[2]]))

    return row(kind, types.int64, types.int64), emit


@intrinsic
def pixel(_: Any, number: Any) -> Any:
    return PIXEL(number), lambda c, b, s, a: _operands(c, b, s, a)[0]


@intrinsic
def tile(_: Any, value: Any) -> Any:
    return TILED(value), lambda c, b, s, a: _operands(c, b, s, a)[0]


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """The tile that starts at `pointer`."""
    return TILED(pointer), lambda c, b, s, a: b.load(b.bitcast(a[0], _floats(TILED.width).as_pointer()), align=4)


@intrinsic
def store(_: Any, pointer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.bitcast(values[0], values[1].type.as_pointer()), align=4)

    return types.void(pointer, TILED), emit


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to bring the tile at `pointer` into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 4 * TILED.width, CACHE_LINE):
            builder.call(function, [builder.gep(start, [INT32(line)]), INT32(0), INT32(2), INT32(1)])

    return types.void(pointer), emit


@intrinsic
def part(_: Any, value: Any, index: Any) -> Any:
    """One pixel of a tile. The index must be written out."""
    if not isinstance(index, types.IntegerLiteral):
        return None
    lanes = [index.literal_value * LANES + lane for lane in range(LANES)]
    return PIXEL(TILED, index), lambda c, b, s, a: _pick(b, a[0], a[0], lanes)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), values[0].type])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{value.width}f32")
        return builder.call(add, [ir.FloatType()(-0.0), values[0]], fastmath=("reassoc",))

    return types.float32(value), emit


@intrinsic
def add_totals(_: Any, target: Any, count: Any, values: Any) -> Any:
    """target[i] += total(values[i]) for the first `count` of four pixels, in a third of the instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def add_pairs(first: Any, second: Any) -> Any:
            # Within each four lanes, as every vector unit can do at once.
            evens = [group + source + lane for group in range(0, LANES, 4) for source in (0, LANES) for lane in (0, 2)]
            return builder.fadd(*(_pick(builder, first, second, [i + odd for i in evens]) for odd in (0, 1)))

        a, b, c, d = cgutils.unpack_tuple(builder, arguments[2])
        groups = add_pairs(add_pairs(a, b), add_pairs(c, d))
        quarters = [_pick(builder, groups, groups, list(range(group, group + 4))) for group in range(0, LANES, 4)]
        sums = functools.reduce(builder.fadd, quarters)
        with builder.if_else(builder.icmp_signed(">=", arguments[1], arguments[1].type(4)), likely=True) as (four, few):
            with four:
                place = builder.bitcast(arguments[0], sums.type.as_pointer())
                builder.store(builder.fadd(builder.load(place, align=4), sums), place, align=4)
            with few, cgutils.for_range(builder, arguments[1]) as loop:
                place = builder.gep(arguments[0], [loop.index])
                builder.store(builder.fadd(builder.load(place), builder.extract_element(sums, loop.index)), place)

    return types.void(target, types.int64, values), emit


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    return types.float32(value), lambda c, b, s, a: b.extract_element(a[0], INT32(0))


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, then, otherwise = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    kind: Any = _widest(left, right, then, otherwise)
    return kind(left, right, then, otherwise), emit


@intrinsic
def lane_numbers(_: Any) -> Any:
    """The pixel 0, 1, 2, ..."""
    return PIXEL(), lambda c, b, s, a: _floats(LANES)([float(lane) for lane in range(LANES)])


def hasher(rounds: tuple[tuple[int, int], ...]) -> Callable[[int, int], Pixel]:
    """A function of (first, step): the top 24 bits of the hash of first, first + step, ..., as a pixel."""
    words = ir.VectorType(INT32, LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, step = (builder.insert_element(words(None), builder.trunc(value, INT32), INT32(0)) for value in values)
        first, step = (_pick(builder, value, value, [0] * LANES) for value in (first, step))
        bits = builder.add(first, builder.mul(step, words(list(range(LANES)))))
        for shift, multiplier in rounds:
            bits = builder.xor(bits, builder.lshr(bits, words([shift] * LANES)))
            bits = builder.mul(bits, words([multiplier] * LANES))
        return builder.sitofp(builder.lshr(bits, words([8] * LANES)), _floats(LANES))

    return intrinsic(lambda _, first, step: (PIXEL(types.int64, types.int64), emit))
