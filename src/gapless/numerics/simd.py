"""Explicit vector registers for kernels.

Numba vectorizes simple loops by itself, but cannot keep a tile of results in registers. These
functions can. A value is one register of WIDTH doubles, or a block of BLOCK registers, and takes
+, -, * and / with numbers and other values. Each function's Python body defines its meaning, and
is what runs when the JIT is off: a register is an array of shape (WIDTH,), a block has shape
(BLOCK, WIDTH), and they broadcast as NumPy's arrays do.

An index may leave out trailing axes. Arrays are C-contiguous, and no bounds are checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from gapless.numerics.arrays import Floats

Lanes: TypeAlias = NDArray[np.float64]
Index: TypeAlias = tuple[int, ...]


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return "+avx512f" in features


WIDTH = 8 if _has_wide_registers() else 4
BLOCK = 4
SPAN = BLOCK * WIDTH


def aligned(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no register straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 7)
    start = -spare.__array_interface__["data"][0] // 8 % 8
    return spare[start : start + size].reshape(shape)


def padded(count: int, multiple: int) -> int:
    """The count, rounded up to a multiple."""
    return -(-count // multiple) * multiple


def _run(array: Floats, index: Index, count: int) -> Floats:
    start = sum(i * step for i, step in zip(index, array.strides, strict=False)) // 8
    return array.reshape(-1)[start : start + count]


def load(array: Floats, index: Index) -> Lanes:
    """The register that starts at this index."""
    return _run(array, index, WIDTH).copy()


def load_block(array: Floats, index: Index) -> Lanes:
    """The block that starts at this index."""
    return _run(array, index, SPAN).reshape(BLOCK, WIDTH).copy()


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


_REGISTER, _BLOCK = _Vector(WIDTH), _Vector(SPAN)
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


def _emit_total(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = args[0]
    while (half := value.type.count // 2) >= 1:
        low, high = (_shuffle(builder, value, list(range(at, at + half))) for at in (0, half))
        value = builder.fadd(low, high, flags=("contract",))
    return builder.extract_element(value, _INT(0))


def _define(function: Any, typer: Any, emit: Any, *signatures: tuple[Any, ...]) -> None:
    type_callable(function)(lambda context: typer)
    for signature in signatures:
        lower_builtin(function, *signature)(emit)


def _lanewise(instruction: Callable[..., Any]) -> Callable[..., Any]:
    """Emits the instruction on operands that are broadcast to the width of the result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, operands = signature.return_type.count, zip(args, signature.args, strict=True)
        return instruction(builder, *(_broadcast(context, builder, *o, count) for o in operands))

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    # Products and sums may fuse, but keep the order in which they are written.
    return _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",)))


def _intrinsic(name: str) -> Callable[..., Any]:
    def instruction(builder: Any, value: Any) -> Any:
        kind, full_name = (
            ir.FunctionType(value.type, [value.type]),
            f"{name}.v{value.type.count}f64",
        )
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [value]
        )

    return _lanewise(instruction)


def _select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right, ("contract",)), then, otherwise)


_PLACE = types.Array, types.BaseTuple
_define(load, lambda array, index: _REGISTER, _emit_load, _PLACE)
_define(load_block, lambda array, index: _BLOCK, _emit_load, _PLACE)
_define(store, lambda array, index, value: types.none, _emit_store, (*_PLACE, _Vector))
_define(splat, lambda number: _REGISTER, _emit_splat, (types.Number,))
_define(splat_block, lambda number: _BLOCK, _emit_splat, (types.Number,))
_define(total, lambda value: types.float64, _emit_total, (_Vector,))
_define(sqrt, lambda value: _widest(value), _intrinsic("llvm.sqrt"), (_Vector,))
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
