"""Arrow arrays of every layout, and shuffles whose results are checked against their input."""

import decimal

import faro
import numpy as np
import pyarrow as pa
from harness import run_threads
from hypothesis import strategies as st

INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
STRINGS = [pa.string(), pa.large_string(), pa.string_view()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view()]
LEAVES = [
    *INTEGERS,
    *STRINGS,
    *BINARIES,
    pa.null(),
    pa.bool_(),
    pa.float16(),
    pa.float32(),
    pa.float64(),
    pa.decimal32(7, 2),
    pa.decimal64(15, 2),
    pa.decimal128(30, 2),
    pa.decimal256(60, 2),
    pa.binary(0),
    pa.binary(3),
    pa.date32(),
    pa.time64("us"),
    pa.timestamp("ms", "UTC"),
    pa.duration("s"),
    pa.month_day_nano_interval(),
    pa.uuid(),
]


def fields(types):
    return [pa.field(f"f{number}", type) for number, type in enumerate(types)]


NESTINGS = [
    pa.list_,
    pa.large_list,
    pa.list_view,
    pa.large_list_view,
    lambda item: pa.list_(item, 2),
    lambda item: pa.list_(item, 0),
    lambda item: pa.map_(pa.string(), item),
    lambda item: pa.struct(fields([item, pa.string()])),
    lambda item: pa.sparse_union(fields([item, pa.int32()]), [7, 2]),
    lambda item: pa.dense_union(fields([item, pa.string()]), [7, 2]),
    lambda item: pa.run_end_encoded(pa.int16(), item),
    lambda item: pa.run_end_encoded(pa.int64(), item),
    lambda item: pa.dictionary(pa.int8(), item),
    lambda item: pa.dictionary(pa.uint32(), item),
    lambda item: pa.dictionary(pa.int64(), item, ordered=True),
]


def nest(nesting, item):
    """Arrow cannot encode values that are encoded already."""
    type = nesting(item)
    encoded = isinstance(type, pa.DictionaryType | pa.RunEndEncodedType)
    twice = isinstance(item, pa.DictionaryType | pa.RunEndEncodedType)
    return item if encoded and twice else type


types = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(nest, st.sampled_from(NESTINGS), inner),
    max_leaves=4,
)


def random_array(type, length, rng):
    """A slice of a longer array, as are its children, so that no offset is 0 for long."""
    before, after = rng.integers(0, 11, 2).tolist()
    return _whole_array(type, before + length + after, rng).slice(before, length)


def _whole_array(type, length, rng):
    valid = rng.random(length) >= rng.choice([0, 0.2, 0.9])
    bits = pa.py_buffer(np.packbits(valid, bitorder="little"))

    def build(buffers, children, validity=bits):
        buffers = [validity, *map(pa.py_buffer, buffers)]
        return pa.Array.from_buffers(type, length, buffers, children=children)

    if isinstance(type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type, _whole_array(type.storage_type, length, rng))
    if isinstance(type, pa.DictionaryType):
        values = random_array(type.value_type, int(rng.integers(1, 100)), rng)
        indices = pa.array(rng.integers(0, len(values), length), type.index_type, mask=~valid)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=type.ordered)
    if isinstance(type, pa.RunEndEncodedType):
        ends = pa.array(np.cumsum(rng.integers(1, 5, length)), type.run_end_type)
        return build([], [ends, random_array(type.value_type, length, rng)], None)
    if isinstance(type, pa.StructType):
        return build([], [random_array(field.type, length, rng) for field in type])
    if isinstance(type, pa.UnionType):
        buffers = [rng.choice(type.type_codes, length).astype(np.int8)]
        if type.mode == "dense":
            buffers.append(np.sort(rng.integers(0, max(length, 1), length)).astype(np.int32))
        return build(buffers, [random_array(field.type, length, rng) for field in type], None)
    if isinstance(type, pa.FixedSizeListType):
        return build([], [random_array(type.value_type, length * type.list_size, rng)])
    if type.num_fields == 0:
        return _leaf_array(type, valid, rng)

    large = isinstance(type, pa.LargeListType | pa.LargeListViewType)
    offset = np.int64 if large else np.int32
    sizes = rng.choice([0, 1, 2, 3, 40], length + 1, p=[0.3, 0.3, 0.2, 0.19, 0.01]).astype(offset)
    items = int(sizes.sum())
    if isinstance(type, pa.ListViewType | pa.LargeListViewType):
        starts = rng.integers(0, items - sizes + 1).astype(offset)
        return build([starts, sizes], [random_array(type.value_type, items, rng)])
    if isinstance(type, pa.MapType):
        keys = pa.array(map(str, range(items)), pa.string())
        pairs = [keys, random_array(type.item_type, items, rng)]
        child = pa.StructArray.from_arrays(pairs, fields=[type.key_field, type.item_field])
    else:
        child = random_array(type.value_type, items, rng)
    return build([np.cumsum(sizes, dtype=offset)], [child])


def _leaf_array(type, valid, rng):
    def value(number):
        if type in STRINGS or type in BINARIES:
            return f"{number}é" * (number % 9)
        if pa.types.is_decimal(type):
            return decimal.Decimal(number - 50).scaleb(-2)
        if pa.types.is_fixed_size_binary(type):
            return bytes([number] * type.byte_width)
        if pa.types.is_interval(type):
            return (number, -number, number * 1000)
        return {pa.null(): None, pa.bool_(): number % 2 == 0}.get(type, number)

    numbers = rng.integers(0, 128, len(valid)).tolist()
    if pa.types.is_floating(type):
        return pa.array(np.array(numbers, type.to_pandas_dtype()), mask=~valid)
    choices = {number: value(number) for number in set(numbers)}
    return pa.array(
        [choices[n] if ok else None for n, ok in zip(numbers, valid, strict=True)], type
    )


def read(rows):
    """A result as a pyarrow table, which has passed every check that pyarrow has."""
    table = pa.table(rows)
    table.validate(full=True)
    assert rows.num_rows == table.num_rows
    assert pa.schema(rows).equals(table.schema, check_metadata=True)
    return table


def shuffle(inputs, **options):
    """Gives every partition's table, when each rank inserts one of `inputs`."""

    def body(comm):
        with faro.shuffle_table(comm, inputs[comm.rank], **options) as result:
            return {partition.id: read(partition) for partition in result}

    found = {id: table for rank in run_threads(len(inputs), body) for id, table in rank.items()}
    return [found[id] for id in range(len(found))]


def sent_bytes(inputs, **options):
    def body(comm):
        with faro.shuffle_table(comm, inputs[comm.rank], **options) as result:
            read(result)
            return result.statistics()["sent_bytes"]

    return sum(run_threads(len(inputs), body))


def errors(inputs, kind, **options):
    """Each rank's error, which must be of this kind, and leave the communicator usable."""

    def body(comm):
        error = None
        try:
            faro.shuffle_table(comm, inputs[comm.rank], **options)
        except kind as caught:
            error = caught
        assert error is not None, f"rank {comm.rank} got no error"
        comm.barrier()
        return error

    return run_threads(len(inputs), body)
