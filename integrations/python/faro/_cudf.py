"""The device arrays of cuDF's tables, with the column names that its own export leaves out."""

from typing import Any


class _Schema:
    def __init__(self, capsule: object) -> None:
        self.__arrow_c_schema__ = lambda: capsule


def frame_on_gpu(frame: Any) -> tuple[object, object] | None:
    """The schema and device array of a cudf.DataFrame, or None if it must go through `to_arrow`.

    A frame has no device methods. The pylibcudf.Table under it has, but knows nothing of names,
    time zones, categories or the index. An empty slice of the frame, in Arrow, tells those.
    """
    import pyarrow as pa  # cuDF depends on it.

    if any(name is not None for name in frame.index.names):
        return None
    declared = frame.head(0).to_arrow(preserve_index=False).schema
    if not declared.names or any(
        pa.types.is_nested(kind) or pa.types.is_dictionary(kind) for kind in declared.types
    ):
        return None
    schema, array = frame.to_pylibcudf()[0].__arrow_c_device_array__()
    stored = pa.schema(_Schema(schema)).types
    if len(stored) != len(declared):
        return None
    kinds = [_type_on_gpu(pa, *pair) for pair in zip(declared.types, stored, strict=True)]
    if any(kind is None for kind in kinds):
        return None
    fields = [field.with_type(kind) for field, kind in zip(declared, kinds, strict=True)]
    return pa.schema(fields, declared.metadata).__arrow_c_schema__(), array


def _type_on_gpu(pa: Any, declared: Any, stored: Any) -> Any:
    """The type that has the meaning of `declared` and the layout of `stored`, if there is one."""
    types = pa.types
    if types.is_string(stored) or types.is_large_string(stored):
        return stored if declared in (pa.string(), pa.large_string()) else None
    if types.is_timestamp(stored) and types.is_timestamp(declared):
        return declared if declared.unit == stored.unit else None
    if types.is_decimal(stored) and types.is_decimal(declared):
        return declared if declared.bit_width == stored.bit_width else None
    return declared if declared == stored else None
