"""Explicit vector registers for kernels.

Numba vectorizes simple loops by itself, but cannot keep a tile of results in registers. These
functions can. A value is one register of WIDTH doubles, or a block of BLOCK registers, and takes
+, -, * and / with numbers and other values. Each function's Python body defines its meaning, and
is what runs when the JIT is off: a register is an array of shape (WIDTH,), a block has shape
(BLOCK, WIDTH), and they broadcast as NumPy's arrays do.

An index may leave out trailing axes. Arrays are C-contiguous, and no bounds are checked.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from gapless.numerics.arrays import Floats

type Lanes = NDArray[np.float64]
type Index = tuple[int, ...]


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return "+avx512f" in features


WIDTH = 8 if _has_wide_registers() else 4
BLOCK = 4
SPAN = BLOCK * WIDTH


def aligned(*shape: int, zeroed: bool = True) -> Floats:
    """An array that starts on a cache line, so that no register straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 7) if zeroed else np.empty(size + 7)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) // 8 % 8
    return spare[start : start + size].reshape(shape)


def padded(count: int, multiple: int) -> int:
    """The count, rounded up to a multiple."""
    return -(-count // multiple) * multiple


def _run(array: Floats, index: Index, count: int) -> Floats:
    start = sum(i * step for i, step in zip(index, array.strides, strict=False)) // 8
    return array.reshape(-1)[start : start + count]


def item(array: Floats, index: Index) -> float:
    """The number at this index, whose last part may run on into the following rows."""
    return _run(array, index, 1)[0]


def load(array: Floats, index: Index) -> Lanes:
    """The register that starts at this index."""
    return _run(array, index, WIDTH).copy()


def load_block(array: Floats, index: Index) -> Lanes:
    """The block that starts at this index."""
    return _run(array, index, SPAN).reshape(BLOCK, WIDTH).copy()


def load_eight(array: Floats, index: Index) -> Lanes:
    """Eight doubles, however many registers that takes. They combine with numbers and eights."""
    return _run(array, index, 8).copy()


def store(array: Floats, index: Index, value: Lanes) -> None:
    """Write a register or a block, starting at this index."""
    _run(array, index, value.size)[:] = value.ravel()


def splat(number: float) -> Lanes:
    """A register with this number in every lane."""
    return np.full(WIDTH, float(number))


def splat_block(number: float) -> Lanes:
    """A block with this number in every lane."""
    return np.full((BLOCK, WIDTH), float(number))


def total(value: Lanes) -> float:
    """The sum of the lanes."""
    return value.sum()


def sqrt(value: Lanes) -> Lanes:
    return np.sqrt(value)


def absolute(value: Lanes) -> Lanes:
    return np.abs(value)


def nearest(value: Lanes) -> Lanes:
    """The nearest whole numbers."""
    return np.rint(value)


def power_of_two(whole: Lanes) -> Lanes:
    """2 to the power of whole numbers from −1022 to 1023."""
    return np.exp2(whole)


def fold(block: Lanes) -> Lanes:
    """The sum of a block's registers."""
    return block.sum(axis=0)


def if_less(
    left: Lanes | float, right: Lanes | float, then: Lanes | float, otherwise: Lanes | float
) -> Lanes:
    """In each lane, `then` if left < right, and `otherwise` if not or if either is NaN."""
    return np.where(np.less(left, right), then, otherwise)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"lanes{count}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.DoubleType(), vector.count))


_REGISTER, _BLOCK, _EIGHT = _Vector(WIDTH), _Vector(SPAN), _Vector(8)
_INT = ir.IntType(32)


def _widest(*operands: Any) -> _Vector | None:
    vectors = [operand for operand in operands if isinstance(operand, _Vector)]
    return max(vectors, key=lambda vector: vector.count, default=None)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, count: int) -> Any:
    if not isinstance(kind, _Vector):
        number = context.cast(builder, value, kind, types.float64)
        value = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INT(0))
    return _shuffle(builder, value, [lane % value.type.count for lane in range(count)])


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: _Vector) -> Any:
    array_type, index_type = signature.args[:2]
    assert array_type.layout == "C"
    assert array_type.dtype == types.float64
    given = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args, signature.return_type), align=8)


def _emit_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _address(context, builder, signature, args, signature.args[2]), align=8)
    return context.get_dummy_value()


def _emit_splat(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _broadcast(context, builder, args[0], signature.args[0], signature.return_type.count)


def _halve_to(count: int, builder: Any, value: Any) -> Any:
    while (half := value.type.count // 2) >= count:
        low, high = (_shuffle(builder, value, list(range(at, at + half))) for at in (0, half))
        value = builder.fadd(low, high, flags=("contract",))
    return value


def _emit_fold(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _halve_to(WIDTH, builder, args[0])


def _emit_total(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_element(_halve_to(1, builder, args[0]), _INT(0))


def _exponent_bits(builder: Any, whole: Any) -> Any:
    # Adding 2⁵² leaves a whole number in the lowest bits, and the shift makes it the exponent.
    count = whole.type.count
    bits = ir.VectorType(ir.IntType(64), count)
    biased = builder.fadd(whole, whole.type([2.0**52 + 1023] * count), flags=("contract",))
    return builder.bitcast(
        builder.shl(builder.bitcast(biased, bits), bits([52] * count)), whole.type
    )


def _define(function: Any, typer: Any, emit: Any, *signatures: tuple[Any, ...]) -> None:
    type_callable(function)(lambda context: typer)
    for signature in signatures:
        lower_builtin(function, *signature)(emit)


def _lanewise(instruction: Callable[..., Any]) -> Callable[..., Any]:
    """Emits the instruction on operands that are broadcast to the width of the result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        operands = zip(args, signature.args, strict=True)
        return instruction(builder, *(_broadcast(context, builder, *o, count) for o in operands))

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    # Products and sums may fuse, but keep the order in which they are written.
    return _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",)))


def _intrinsic(name: str) -> Callable[..., Any]:
    def instruction(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(value.type, [value.type])
        full_name = f"{name}.v{value.type.count}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [value]
        )

    return _lanewise(instruction)


def _select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right, ("contract",)), then, otherwise)


_PLACE = types.Array, types.BaseTuple
_define(item, lambda array, index: types.float64, _emit_load, _PLACE)
_define(load, lambda array, index: _REGISTER, _emit_load, _PLACE)
_define(load_block, lambda array, index: _BLOCK, _emit_load, _PLACE)
_define(store, lambda array, index, value: types.none, _emit_store, (*_PLACE, _Vector))
_define(splat, lambda number: _REGISTER, _emit_splat, (types.Number,))
_define(splat_block, lambda number: _BLOCK, _emit_splat, (types.Number,))
_define(total, lambda value: types.float64, _emit_total, (_Vector,))
_define(load_eight, lambda array, index: _EIGHT, _emit_load, _PLACE)
_define(fold, lambda block: _REGISTER, _emit_fold, (_Vector,))
for _function, _emit in {
    sqrt: _intrinsic("llvm.sqrt"),
    absolute: _intrinsic("llvm.fabs"),
    nearest: _intrinsic("llvm.rint"),
    power_of_two: _lanewise(_exponent_bits),
}.items():
    _define(_function, lambda value: _widest(value), _emit, (_Vector,))
_define(if_less, lambda a, b, c, d: _widest(a, b, c, d), _lanewise(_select), (types.Any,) * 4)
_PAIRS = (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)
for _name, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    for _operator in _operators:
        _define(_operator, lambda a, b: _widest(a, b), _arithmetic(_name), *_PAIRS)
