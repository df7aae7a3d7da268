"""Registers the kernels' structs, tables, arrays and intrinsics with numba."""

import operator
import typing
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.runtime.native import Table, call_hook, from_bits, get_field_types, to_bits

JIT_OPTIONS = {
    "_nrt": False,  # no allocation, so no reference counts and no run-time library
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # vector sums, with NaN and infinity kept
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
WORD = ir.IntType(64)


class RecordType(types.Type):  # type: ignore[misc]
    """A pointer to a Struct, or to one row of a Table. Every field takes one word."""

    def __init__(self, record: type) -> None:
        self.fields = get_field_types(record)
        super().__init__(f"{record.__module__}.{record.__name__}")


class TableType(types.Type):  # type: ignore[misc]
    def __init__(self, row: RecordType) -> None:
        self.row = row
        super().__init__(f"Table[{row}]")


extending.register_model(RecordType)(extending.models.OpaqueModel)
extending.register_model(TableType)(extending.models.OpaqueModel)


def get_numba_type(annotation: Any) -> Any:
    basic_types = {int: types.int64, float: types.float64}
    basic_types |= {Floats: types.CPointer(types.float64), Ints: types.CPointer(types.int64)}
    if typing.get_origin(annotation) is Table:
        return TableType(RecordType(typing.get_args(annotation)[0]))
    return basic_types.get(annotation) or RecordType(annotation)


@infer_getattr
class FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return get_numba_type(record.fields[name]) if name in record.fields else None


def _get_word_pointer(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, WORD.as_pointer()), [index])


def _get_field_pointer(
    context: Any, builder: Any, record: RecordType, pointer: Any, name: str
) -> Any:
    word = _get_word_pointer(builder, pointer, WORD(list(record.fields).index(name)))
    value_type = context.get_value_type(get_numba_type(record.fields[name]))
    return builder.bitcast(word, value_type.as_pointer())


@extending.lower_getattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _lower_field_load(
    context: Any, builder: Any, record: RecordType, pointer: Any, name: str
) -> Any:
    value = builder.load(_get_field_pointer(context, builder, record, pointer, name))
    if record.fields[name] not in (int, float):
        # Kernels never replace an array, so loops may keep its address in a register.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@extending.lower_setattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _lower_field_store(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    record, source_type = signature.args
    assert record.fields[name] in (int, float), f"a kernel cannot assign the array {name!r}"
    value = context.cast(builder, values[1], source_type, get_numba_type(record.fields[name]))
    builder.store(value, _get_field_pointer(context, builder, record, values[0], name))


@extending.intrinsic  # type: ignore[untyped-decorator]
def _offset_pointer(_: Any, array: Any, offset: Any) -> Any:
    """Return a pointer to row `offset` of a table, or to element `offset` of an array."""
    is_table = isinstance(array, TableType)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word_count = builder.mul(values[1], WORD(len(array.row.fields) if is_table else 1))
        return builder.bitcast(_get_word_pointer(builder, values[0], word_count), values[0].type)

    return (array.row if is_table else array)(array, types.int64), generate_code


@extending.overload(operator.getitem, jit_options=JIT_OPTIONS)
def _overload_getitem(array, index):  # type: ignore[no-untyped-def]
    if isinstance(array, TableType):
        return lambda array, index: _offset_pointer(array, index)
    if isinstance(array, types.CPointer) and isinstance(index, types.SliceType):
        return lambda array, index: _offset_pointer(array, index.start)
    return None


@extending.type_callable(call_hook)  # type: ignore[untyped-decorator]
def _infer_hook_type(_: Any) -> Any:
    return lambda hook, context, values, output: types.none


@extending.lower_builtin(call_hook, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _lower_hook(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    function_type = context.call_conv.get_function_type(types.none, signature.args[1:])
    hook = builder.inttoptr(values[0], function_type.as_pointer())
    output_slots = [
        numba.core.cgutils.alloca_once(builder, a.pointee) for a in function_type.args[:2]
    ]
    builder.call(hook, [*output_slots, *values[1:]])
    return context.get_dummy_value()


def _register_bit_cast(function: Any, source: Any, target: Any) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    extending.type_callable(function)(lambda _: lambda value: target(source))
    extending.lower_builtin(function, source)(generate_code)


_register_bit_cast(to_bits, types.float64, types.int64)
_register_bit_cast(from_bits, types.int64, types.float64)
