"""Defines a numba type for 64 bytes of floats, with arithmetic, comparisons, loads and stores.

A vector holds 16 float32 or 8 float64 *lanes* on every CPU. LLVM splits it where registers are narrower, so
the order of a sum never changes. A scalar beside a vector stands for itself in each lane. Nothing here checks
bounds, and all of it works only inside compiled functions.

A vector has no `isnan` and no minus sign. So loops write `x == x` for "is not NaN" and `0 - x` for -x, and
they add `x - x`, which is 0 or NaN, to carry a fault into a result.

A function marked `@intrinsic` runs while a loop is compiled. It gets numba's typing context, which the loop
does not pass, and the *types* of the loop's arguments. It returns a signature, and a function that emits the
LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BYTES = 64

Vector = Any  # as type checkers see one


class VectorType(types.Type):  # type: ignore[misc]
    """Stands, among numba's types, for a vector of floats, or of the flags that comparing them gives."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba to hold such a vector as one of LLVM's own."""

    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _vector_of(dtype: Any) -> VectorType:
    """Return the type of a full vector of such floats."""
    return VectorType(dtype, 8 * BYTES // dtype.bitwidth)


def _vector_among(operands: Any) -> VectorType | None:
    """Return the type of the last operand that is a vector, or None if all are scalars."""
    vectors = [operand for operand in operands if isinstance(operand, VectorType)]
    return vectors[-1] if vectors else None


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    """Return a vector as it is, and a scalar in every lane."""
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first_only = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return _shuffled(builder, first_only, [0] * wanted.lanes)


def _shuffled(builder: Any, vector: Any, places: list[int]) -> Any:
    """Emit a vector made of another's lanes at those places."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(places))(places))


def _lane_by_lane(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator from `emit(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = _vector_among(signature.args)
        assert wanted is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, given, wanted) for value, given in pairs))

    return generate


def _define_operator(function: Any, emit: Callable[..., Any], gives_flags: bool = False) -> None:
    """Let an operator or a builtin of two arguments take vectors."""

    @type_callable(function)
    def _(context: Any) -> Any:
        def result_type(left: Any, right: Any = None) -> VectorType | None:
            vector = _vector_among((left, right))
            return VectorType(types.boolean, vector.lanes) if vector and gives_flags else vector

        return result_type

    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(_lane_by_lane(emit))


def _comparing(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    """Emit the lanes' maximum. As with `max`, a NaN on the left stays and one on the right is passed over."""
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", right, left), right, left)


for _function in (operator.add, operator.iadd):
    _define_operator(_function, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(max, _larger)
_define_operator(min, _smaller)
for _function, _symbol in (
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.eq, "=="),
    (operator.ge, ">="),
    (operator.gt, ">"),
):
    _define_operator(_function, _comparing(_symbol), gives_flags=True)


def _call_llvm(name: str, builder: Any, *vectors: Any) -> Any:
    """Emit a call of one of LLVM's own functions, such as `rint`, on vectors of one type."""
    vector = vectors[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return left * right + addend, in one step where the CPU can."""
    vector = _vector_among((left, right, addend))
    assert vector is not None
    return vector(left, right, addend), _lane_by_lane(lambda *given: _call_llvm("fmuladd", *given))


@intrinsic
def nearest_whole(_: Any, vector: Any) -> Any:
    """Round each lane, with ties to even."""
    return vector(vector), _lane_by_lane(lambda *given: _call_llvm("rint", *given))


@intrinsic
def where(_: Any, flags: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane. One of the two must be a vector."""
    vector = _vector_among((chosen, otherwise))
    assert vector is not None
    return vector(flags, chosen, otherwise), _lane_by_lane(ir.IRBuilder.select)


@intrinsic
def filled(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the array's type, with that value in each lane."""
    vector = _vector_of(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], value, vector)

    return vector(array, value), generate


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """Count the lanes in a vector of the array's type.

    Unlike `itemsize` it is a constant, so a loop in such steps starts without a division.
    """
    lanes = _vector_of(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def lane_numbers(_: Any, array: Any) -> Any:
    """Return a vector of the array's type that holds 0, 1, 2 and so on."""
    vector = _vector_of(array.dtype)

    def generate(context: Any, *_: Any) -> Any:
        return context.get_value_type(vector)([float(lane) for lane in range(vector.lanes)])

    return vector(array), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Emit a pointer to the vector that begins at element `start` of an array."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(_vector_of(array_type.dtype))
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Read a vector from a contiguous array, as if that were flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return _vector_of(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector into a contiguous array, as if that were flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, _vector_of(array.dtype)), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the vector at `start` to be brought into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        word = ir.IntType(32)
        takes = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        for_reading = word(0)
        into_every_level = word(3)
        as_data = word(1)
        function = cgutils.get_or_insert_function(builder.module, takes, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, into_every_level, as_data])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic
def look_up(_: Any, table: Any, places: Any) -> Any:
    """Return the entries of a table at the whole numbers in `places`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(table)(context, builder, values[0]).data
        whole = builder.fptosi(values[1], ir.VectorType(ir.IntType(32), places.lanes))
        entries = values[1]
        for lane in map(ir.IntType(32), range(places.lanes)):
            entry = builder.load(builder.gep(data, [builder.extract_element(whole, lane)]))
            entries = builder.insert_element(entries, entry, lane)
        return entries

    return places(table, places), generate


def _folding(combine: Callable[..., Any]) -> Any:
    """Make a function that combines a vector's halves until one number is left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while vector.type.count > 1:
            half = vector.type.count // 2
            lower = _shuffled(builder, vector, [*range(half)])
            upper = _shuffled(builder, vector, [*range(half, 2 * half)])
            vector = combine(builder, lower, upper)
        return builder.extract_element(vector, ir.IntType(32)(0))

    def fold(_: Any, vector: Any) -> Any:
        return vector.dtype(vector), generate

    return intrinsic(fold)


# Each reduces a vector's lanes to one number.
total = _folding(ir.IRBuilder.fadd)
largest = _folding(_larger)
smallest = _folding(_smaller)


def _layout(vector: VectorType) -> tuple[Any, int, int]:
    """Return the integer type that holds such floats, their fraction's bits, and their exponent's bias."""
    integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
    if vector.dtype == types.float32:
        return integers, 23, 127
    return integers, 52, 1023


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """Return 2 to each whole power, which must leave it a normal number."""
    integers, fraction_bits, bias = _layout(exponents)

    def emit(builder: Any, vector: Any) -> Any:
        # Adding 2^fraction_bits leaves a whole number in the low bits.
        biased = builder.fadd(vector, vector.type([float(2**fraction_bits + bias)] * exponents.lanes))
        bits = builder.shl(builder.bitcast(biased, integers), integers([fraction_bits] * exponents.lanes))
        return builder.bitcast(bits, vector.type)

    return exponents(exponents), _lane_by_lane(emit)


@intrinsic
def binary_exponent(_: Any, positive: Any) -> Any:
    """Return the floor of the base-2 logarithm of positive normal numbers."""
    integers, fraction_bits, bias = _layout(positive)

    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, integers), integers([fraction_bits] * positive.lanes))
        narrow = ir.VectorType(ir.IntType(32), positive.lanes)  # many CPUs convert only these quickly
        as_floats = builder.sitofp(builder.trunc(biased, narrow), vector.type)
        return builder.fsub(as_floats, vector.type([float(bias)] * positive.lanes))

    return positive(positive), _lane_by_lane(emit)


@intrinsic
def is_double(_: Any, vector: Any) -> Any:
    """Say whether the lanes are float64. It is a constant, so a branch on it costs nothing."""

    def generate(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, vector.dtype == types.float64)

    return types.boolean(vector), generate
