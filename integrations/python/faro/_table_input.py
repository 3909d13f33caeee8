"""Turning the arguments of a table call into what the library takes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from faro import _core
from faro._cudf import frame_on_gpu
from faro._errors import Error, InvalidArgument, printable
from faro._optional import is_instance, polars_types_in


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


class ArrowDeviceStream(Protocol):
    def __arrow_c_device_stream__(self, requested_schema: Any = None, **kwargs: Any) -> Any: ...


class ArrowDeviceArray(Protocol):
    def __arrow_c_device_array__(self, requested_schema: Any = None, **kwargs: Any) -> Any: ...


class ArrowSchema(Protocol):
    def __arrow_c_schema__(self) -> Any: ...


class LazyFrame(Protocol):
    def collect_batches(self) -> Any: ...


class Dataset(Protocol):
    def to_batches(self) -> Any: ...


Source = ArrowStream | ArrowArray | ArrowDeviceStream | ArrowDeviceArray | LazyFrame | Dataset
Data = Source | Iterable[Source | None] | None
Names = str | Iterable[str]

_HOST_METHODS = "__arrow_c_stream__", "__arrow_c_array__"
_DEVICE_METHODS = "__arrow_c_device_stream__", "__arrow_c_device_array__"


def column_name(argument: str, name: object) -> str:
    if not isinstance(name, str) or name != printable(name):
        raise InvalidArgument(f"{argument} has {name!r}, but a column's name is UTF-8 text")
    return name


def column_names(argument: str, names: object) -> list[str]:
    if names is None:
        return []
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return [column_name(argument, name) for name in several]


def schema_capsule(argument: str, schema: object) -> object:
    if schema is None:
        return None
    if not hasattr(schema, "__arrow_c_schema__"):
        raise InvalidArgument(
            f"{argument} is a {type(schema).__name__}, but must be an object with "
            "__arrow_c_schema__, such as a schema of pyarrow or Polars"
        )
    return schema.__arrow_c_schema__()


def streams(data: Any, *, takes_gpu: bool = False) -> Iterator[object]:
    """The capsules of the Arrow streams in `data`. With `takes_gpu`, some may be device streams."""
    one = _has_any(data, _HOST_METHODS + _DEVICE_METHODS)
    many = not one and isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)
    for source in data if many else [data]:
        if takes_gpu and (stream := _device_stream(source)) is not None:
            yield stream
        elif is_instance(source, "polars", "LazyFrame"):
            yield from streams(source.collect_batches())
        elif is_instance(source, "pyarrow.dataset", "Dataset"):
            yield from streams(source.scanner())
        elif is_instance(source, "pyarrow.dataset", "Scanner"):
            yield from streams(source.to_reader())
        elif hasattr(source, "__arrow_c_stream__"):
            # Only the frames of Polars' collect_batches() show their types. Its own stream then
            # has no rows left, but gives the schema even if there was no frame.
            if isinstance(source, Iterator) and type(source).__module__.startswith("polars."):
                yield from streams(frame for frame in source)
            _refuse_polars_objects(source)
            yield source.__arrow_c_stream__()
        elif hasattr(source, "__arrow_c_array__"):
            yield _core.stream_of_array(*source.__arrow_c_array__())
        elif _has_any(source, _DEVICE_METHODS):
            raise InvalidArgument(
                f"data {'is' if source is data else 'holds'} a {type(source).__name__}, which has "
                "only Arrow's device methods, but this call takes only tables in host memory; copy "
                "it there, or use shuffle_table or TableShuffle"
            )
        elif source is not None:
            raise InvalidArgument(
                f"data {'is' if source is data else 'holds'} a {type(source).__name__}, but must "
                "be an object with __arrow_c_stream__ or __arrow_c_array__, a lazy frame, a "
                "dataset, an iterable of such, or None"
            )


def _has_any(value: object, methods: tuple[str, ...]) -> bool:
    return any(hasattr(value, method) for method in methods)


def _device_stream(source: Any) -> object:
    """None if the host methods serve better. On a GPU those would copy, or fail."""
    if is_instance(source, "cudf", "DataFrame"):
        parts = frame_on_gpu(source)
        return parts and _core.stream_of_device_array(*parts)
    if not _has_any(source, _DEVICE_METHODS):
        return None
    # pyarrow's objects and faro's own have both kinds of method, and say where their rows are.
    on_host = getattr(source, "is_cpu", None) is True or getattr(source, "_on_gpu", None) is False
    if on_host and _has_any(source, _HOST_METHODS):
        return None
    if hasattr(source, "__arrow_c_device_stream__"):
        return source.__arrow_c_device_stream__()
    schema, array = source.__arrow_c_device_array__()
    if is_instance(source, "pylibcudf", "Table"):
        schema = _core.number_columns(schema)
    return _core.stream_of_device_array(schema, array)


def _refuse_polars_objects(source: Any) -> None:
    """Polars exports the objects' addresses as plain binary, so the library cannot tell."""
    if not is_instance(source, "polars", "DataFrame", "Series"):
        return
    columns = source.schema if hasattr(source, "schema") else {source.name: source.dtype}
    for name, dtype in columns.items():
        if any(part.is_object() for part in polars_types_in(dtype)):
            raise InvalidArgument(
                f'column "{name}" has the Polars type {dtype}, whose values are pointers into '
                "this process; convert the column, or drop it"
            )


@contextlib.contextmanager
def heeding_interrupts(rank: int) -> Iterator[None]:
    """Ctrl-C in a stream that is written in Python comes back from Arrow as mere text."""
    try:
        yield
    except Error as error:
        if error.peer == rank and str(error).rstrip().endswith("\nKeyboardInterrupt"):
            raise KeyboardInterrupt from error
        raise
