"""Frames to shuffle, and ways to compare them."""

import datetime
import decimal
import itertools
import zoneinfo

import dask
import dask.dataframe as dd
import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa

ROWS = 60

FRAME = pd.DataFrame({"k": np.arange(200) % 17, "row": range(200)})


def cycle(values, dtype, rows=ROWS):
    array = np.empty(len(values), object)
    for at, value in enumerate(values):
        array[at] = value
    series = pd.Series(array if dtype is object else values, dtype=dtype)
    return series.take(np.arange(rows) % len(values)).reset_index(drop=True)


def times(dtype):
    naive = cycle(["2024-03-31 01:30", None, "1969-12-31", "2024-10-27 00:30:01"], "M8[ms]")
    return naive.dt.tz_localize("UTC").dt.tz_convert(dtype)


# These can be keys.
HASHABLE = {
    "int8": cycle([-128, 0, 127], "int8"),
    "uint64": cycle([0, 2**64 - 1, 2**53 + 1], "uint64"),
    "float32": cycle([np.nan, -0.0, 0.0, np.inf, 1.5], "float32"),
    "bool": cycle([True, False], "bool"),
    "seconds": cycle(["2500-01-01", None, "1900-01-01"], "M8[s]"),
    "timedelta": cycle([1, None, -5], "m8[ns]"),
    "zone": times(zoneinfo.ZoneInfo("Europe/Lisbon")),
    "dateutil": times(dateutil.tz.tzoffset("odd", 3723)),
    "Int64": cycle([2**60 + 1, None, -1], "Int64"),
    "Float32": cycle([0.5, None], "Float32"),
    "boolean": cycle([True, None, False], "boolean"),
    "str": cycle(["", None, "é", "a" * 40], "str"),
    "string": cycle(["b", None, "a"], "string[pyarrow]"),
    "python string": cycle(["b", None, "a"], "string[python]"),
    "arrow": cycle([1, None, 2**60 + 1], pd.ArrowDtype(pa.int64())),
    "unused": cycle(["b", None, "a"], pd.CategoricalDtype(["z", "b", "a"], ordered=True)),
    "numbered": cycle([3, 1, None], pd.CategoricalDtype([3, 2, 1])),
    "period": cycle(["2024-01", None, "1999-12"], "period[M]"),
    "interval": cycle([pd.Interval(0, 1), pd.Interval(1, 5)], "interval[int64, right]"),
    "object ints": cycle([1, None, 2**60 + 1], object),
    "object strings": cycle(["a", None, "b"], object),
    "dates": cycle([datetime.date(2024, 1, 1), None, datetime.date(1, 1, 1)], object),
}

COLUMNS = {
    **HASHABLE,
    "float16": cycle([0.5, np.nan], "float16"),
    "complex": cycle([1j, np.nan], "complex128"),
    "surrogate": cycle(["\ud800", None], "string[python]"),
    "no categories": cycle([None], pd.CategoricalDtype([])),
    "sparse": cycle([0, 0, 3], pd.SparseDtype("int64", 0)),
    "lists": cycle([[1, None], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
    "decimal": cycle([decimal.Decimal("1.10"), None], pd.ArrowDtype(pa.decimal128(9, 2))),
    "dictionary": cycle(["a", None], pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    "nulls": cycle([None], pd.ArrowDtype(pa.null())),
    "dicts": cycle([{"a": 1}, {"b": [2]}, {}], object),
    "mixed": cycle([1, "1", 1.0, True, None, np.nan, pd.NA, pd.NaT, b"1", (1,), [1]], object),
    "object times": cycle([datetime.datetime(2024, 1, 1), None], object),
}


def cut(frame, *edges):
    edges = [0, *edges, len(frame)]
    return [frame.iloc[a:b] for a, b in itertools.pairwise(edges)]


def collection(pieces, meta=None):
    """A Dask DataFrame of exactly these partitions."""
    meta = pieces[0].iloc[:0] if meta is None else meta
    delayed = [dask.delayed(piece, traverse=False) for piece in pieces]
    return dd.from_delayed(delayed, meta=meta, verify_meta=False)


def partitions(frame, **how):
    return list(dask.compute(*frame.to_delayed(), **how))


def assert_same(got, wanted):
    pd.testing.assert_frame_equal(got, wanted, check_exact=True, check_freq=False)
    # That takes None for NaN, and 1 for 1.0.
    for (_, one), (_, other) in zip(got.items(), wanted.items(), strict=True):
        if one.dtype == object:
            assert list(map(repr, one)) == list(map(repr, other))


def assert_same_rows(got, wanted, by, index=False, **leniency):
    got, wanted = (frame.sort_values(by, ignore_index=not index) for frame in (got, wanted))
    pd.testing.assert_frame_equal(got, wanted, check_exact=True, **leniency)
