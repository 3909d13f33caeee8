"""Shuffling pandas frames between ranks, unchanged.

Columns that have a codec travel as an Arrow table, beside each row's partition and its origin. The
others are pickled, a record for each origin and partition. So is the whole of a frame that is not
what its Dask DataFrame says it is.

A *source* is the number of an input partition. Dask may run a task twice, so several ranks may send
one source. An *origin* numbers the pair of source and rank, and one origin of each source is kept.
"""

import contextlib
import itertools
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat
from dask.dataframe.utils import UNKNOWN_CATEGORIES
from distributed.protocol import pickle
from pandas.api.internals import create_dataframe_from_blocks

from faro._communicator import Communicator
from faro._errors import Aborted, Error, InvalidArgument
from faro._shuffle import Shuffle
from faro._table import TableShuffle
from faro.dask._columns import Bits, codec_for
from faro.dask._hash import Partitions
from faro.dask._placement import Placement, levels_of

# Columns of one dtype as the rows of an array, and their positions.
Block = tuple[Any, list[int]]


class Side:
    """One Dask DataFrame in an exchange. Its fields are its columns, then its index levels."""

    def __init__(
        self, meta: pd.DataFrame, keep_index: bool, place: Placement, dropped: Hashable = None
    ) -> None:
        """`dropped` names a column of the input that only `place` reads, and `meta` lacks."""
        self.dropped = [] if dropped is None else [dropped]
        self.meta = meta if keep_index else meta.reset_index(drop=True)
        self.keep_index = keep_index
        self.place = place
        self.dtypes = [field.dtype for field in self.fields(meta)]
        self.codecs = [codec_for(dtype) for dtype in self.dtypes]
        self.pickled = [at for at, codec in enumerate(self.codecs) if codec is None]
        # Large arrays get huge pages. Small pages cost more to get than to fill.
        self.blocks: dict[Bits, list[int]] = {}
        for at, codec in enumerate(self.codecs[: len(meta.columns)]):
            if isinstance(codec, Bits):
                self.blocks.setdefault(codec, []).append(at)
        self.categorical = [
            at for at, dtype in enumerate(self.dtypes) if isinstance(dtype, pd.CategoricalDtype)
        ]

    def fields(self, frame: pd.DataFrame) -> list[pd.Series | pd.Index]:
        levels = levels_of(frame.index) if self.keep_index else []
        return [*(column for _, column in frame.items()), *levels]

    def conforms(self, frame: pd.DataFrame, fields: list[pd.Series | pd.Index]) -> bool:
        if type(frame) is not pd.DataFrame or not frame.columns.equals(self.meta.columns):
            return False
        if self.keep_index and frame.index.names != self.meta.index.names:
            return False
        return all(
            isinstance(field.dtype, pd.CategoricalDtype)
            if isinstance(dtype, pd.CategoricalDtype)
            else type(field.dtype) is type(dtype) and field.dtype == dtype
            for field, dtype in zip(fields, self.dtypes, strict=True)
        )

    def frame(self, arrays: dict[int, Any], blocks: list[Block], rows: int) -> pd.DataFrame:
        """Each field is in `arrays`, by position, or in one of the blocks."""
        width = len(self.meta.columns)
        for at in (at for at in arrays if at < width):
            # pandas keeps these in two dimensions.
            stacked = isinstance(arrays[at].dtype, np.dtype | pd.DatetimeTZDtype | pd.PeriodDtype)
            blocks = [*blocks, (arrays[at].reshape(1, rows) if stacked else arrays[at], [at])]
        placed = [(values, np.array(positions, np.intp)) for values, positions in blocks]
        frame = create_dataframe_from_blocks(placed, pd.RangeIndex(rows), self.meta.columns.copy())
        frame.attrs = self.meta.attrs
        levels = [
            pd.Index(array, dtype=array.dtype, copy=False, tupleize_cols=False)
            for at, array in arrays.items()
            if at >= width
        ]
        if isinstance(self.meta.index, pd.MultiIndex):
            codes, distinct = zip(*(level.factorize() for level in levels), strict=True)
            frame.index = pd.MultiIndex(distinct, codes, names=self.meta.index.names)
        elif levels:
            frame.index = levels[0].rename(self.meta.index.name)
        return frame


class _Span(NamedTuple):
    """Rows of one origin that are next to each other in a partition."""

    origin: int
    start: int
    stop: int


class Shuffled:
    """Sends this rank's frames, and holds what arrives. Only making one is a collective.

    `owners` has the rank of each partition. With `selected`, only those partitions get their rows.
    """

    def __init__(
        self,
        comm: Communicator,
        side: Side,
        sources: int,
        owners: Sequence[int],
        selected: Sequence[int] | None = None,
    ) -> None:
        self._side = side
        self._rank, self._size = comm.rank, comm.size
        self._sources = sources
        self._count = len(owners)
        self._selected = None if selected is None else np.isin(range(self._count), selected)
        self._origin = Bits(np.min_scalar_type(sources * comm.size))
        self._partition = np.min_scalar_type(-self._count - 1)
        self._lock = threading.Lock()
        self._begun: set[int] = set()
        # For each origin that is complete, the dtypes of its categorical fields.
        self._sent: dict[int, dict[int, pd.CategoricalDtype]] = {}
        self._last_dtypes = {at: side.dtypes[at] for at in side.categorical}
        # One more partition for each rank receives every rank's `_sent`.
        self._pickles = Shuffle(comm, self._count + comm.size, owners=[*owners, *range(comm.size)])
        self._tables = TableShuffle(
            comm, partition_column="partition", partitions=self._count, owners=owners
        )

    def insert(self, source: int, frame: pd.DataFrame) -> None:
        """Any thread, but one at a time for each source, and none beside `finish`."""
        side = self._side
        origin = source * self._size + self._rank
        if origin in self._sent:
            return
        if origin in self._begun:
            raise Aborted(f"an earlier task sent only a part of partition {source}")
        declared = [*side.meta.columns, *side.dropped]
        if not isinstance(frame, pd.DataFrame) or set(frame.columns) != set(declared):
            raise InvalidArgument(
                f"partition {source} has {list(getattr(frame, 'columns', [type(frame)]))}, but its "
                f"Dask DataFrame has the columns {declared}"
            )
        self._sent[origin] = self._send(origin, frame, source) if len(frame) else {}

    def finish(self) -> None:
        """Returns when every rank has called it, and this rank's rows have arrived."""
        sent = pickle.dumps(self._sent)
        for rank in range(self._size):
            self._pickles.insert(self._count + rank, sent)
        self._tables.finish()
        self._pickles.finish()
        records = self._pickles.read(self._count + self._rank)
        everyone = dict(item for one in records for item in pickle.loads(one.data).items())
        self._kept = set({origin // self._size: origin for origin in sorted(everyone)}.values())
        if len(self._kept) < self._sources:
            raise Aborted("some input partitions went to an earlier run of the shuffle")
        self._unions = {
            at: _Union({key: everyone[key][at] for key in self._kept if everyone[key]})
            for at in self._side.categorical
        }

    def take(self, partition: int) -> pd.DataFrame:
        """A local partition, by source and then in its order. Any thread, any number of times."""
        arrived = (pickle.loads(record.data) for record in self._pickles.read(partition))
        pickles = {origin: piece for origin, piece in arrived if origin in self._kept}
        pieces = {key: piece for key, piece in pickles.items() if isinstance(piece, pd.DataFrame)}
        table, spans = self._in_order(pa.table(self._tables.partition(partition)))
        frame = self._decode(table, spans, pickles) if spans else None
        if not pieces:
            return self._empty() if frame is None else frame
        if frame is not None:
            pieces |= {span.origin: frame.iloc[span.start : span.stop] for span in spans}
        whole = concat([pieces[origin] for origin in sorted(pieces)], uniform=True)
        return whole if self._side.keep_index else whole.reset_index(drop=True)

    def abort(self, reason: str) -> None:
        for shuffle in (self._tables, self._pickles):
            # It may be closed already.
            with contextlib.suppress(Error):
                shuffle.abort(reason)

    def close(self) -> None:
        self._tables.close()
        self._pickles.close()

    def _send(self, origin: int, frame: pd.DataFrame, source: int) -> dict[int, Any]:
        """Returns the dtypes of the fields that went as codes."""
        side = self._side
        placed = side.place(frame, source)
        frame = frame.drop(columns=side.dropped) if side.dropped else frame
        fields = side.fields(frame)
        if not side.conforms(frame, fields):
            for partitions in placed:
                self._begun.add(origin)
                for partition, rows in self._rows_by_partition(partitions):
                    self._pickles.insert(partition, pickle.dumps((origin, frame.take(rows))))
            return {}

        columns = {
            str(at): codec.encode(fields[at]) for at, codec in enumerate(side.codecs) if codec
        }
        columns["origin"] = self._origin.encode(np.full(len(frame), origin, self._origin.dtype))
        objects = {at: _values(fields[at]) for at in side.pickled}
        for partitions in placed:
            self._begun.add(origin)
            for partition, rows in self._rows_by_partition(partitions) if objects else ():
                piece = {at: values.take(rows) for at, values in objects.items()}
                self._pickles.insert(partition, pickle.dumps((origin, piece)))
            table = pa.table(
                {**columns, "partition": partitions.astype(self._partition, copy=False)}
            )
            if self._selected is not None:
                table = table.filter(self._selected[partitions])
            self._tables.insert(table)
        with self._lock:
            for at, last in self._last_dtypes.items():
                # Pickle writes an object once, however many sources have it.
                if not _same_categories(last, fields[at].dtype):
                    self._last_dtypes[at] = fields[at].dtype
            return dict(self._last_dtypes)

    def _rows_by_partition(self, partitions: Partitions) -> Iterator[tuple[int, Partitions]]:
        order = np.argsort(partitions.astype(self._partition, copy=False), kind="stable")
        counts = np.bincount(partitions)
        used = np.flatnonzero(counts)
        pieces = np.split(order, counts[used].cumsum()[:-1])
        for partition, rows in zip(used.tolist(), pieces, strict=True):
            if self._selected is None or self._selected[partition]:
                yield partition, rows

    def _in_order(self, table: pa.Table) -> tuple[pa.Table, list[_Span]]:
        """The rows that are kept, by origin, and one span for each origin.

        Rows arrive by rank and thread. By origin, their order does not depend on where tasks ran.
        """
        if not table.num_rows:
            return table, []
        origins = self._origin.decode(table["origin"])
        edges = [0, *(np.flatnonzero(origins[1:] != origins[:-1]) + 1).tolist(), len(origins)]
        arrived = [_Span(int(origins[a]), a, b) for a, b in itertools.pairwise(edges)]
        kept = sorted(span for span in arrived if span.origin in self._kept)
        if kept and kept != arrived:
            table = pa.concat_tables(table[span.start : span.stop] for span in kept)
        spans: list[_Span] = []
        for origin, parts in itertools.groupby(kept, lambda span: span.origin):
            start = spans[-1].stop if spans else 0
            spans.append(_Span(origin, start, start + sum(one.stop - one.start for one in parts)))
        return table, spans

    def _decode(self, table: pa.Table, spans: list[_Span], pickles: dict[int, Any]) -> pd.DataFrame:
        blocks: list[Block] = []
        for bits, positions in self._side.blocks.items():
            blocks.append((np.empty((len(positions), table.num_rows), bits.dtype), positions))
            for column, at in zip(*blocks[-1], strict=True):
                bits.decode(table[str(at)], column)
        in_blocks = {at for _, positions in blocks for at in positions}
        arrays = {}
        for at, codec in enumerate(self._side.codecs):
            if codec is None:
                arrays[at] = _joined([pickles[span.origin][at] for span in spans])
            elif at not in in_blocks:
                values = codec.decode(table[str(at)])
                union = self._unions.get(at)
                arrays[at] = values if union is None else union.categorical(values, spans)
        return self._side.frame(arrays, blocks, table.num_rows)

    def _empty(self) -> pd.DataFrame:
        meta = self._side.meta.copy()
        if type(meta) is not pd.DataFrame or not self._unions:
            return meta
        # The meta holds a placeholder where categories are unknown.
        arrays = dict(enumerate(map(_values, self._side.fields(meta))))
        for at, union in self._unions.items():
            arrays[at] = union.empty(arrays[at])
        return self._side.frame(arrays, [], 0)


class _Union:
    """The categories of one field over all sources, in the order that `compute` would give."""

    def __init__(self, dtypes: dict[int, pd.CategoricalDtype]) -> None:
        self._dtypes = dtypes
        distinct = list({id(dtypes[origin]): dtypes[origin] for origin in sorted(dtypes)}.values())
        # Where there are no categories, their dtype is an accident.
        samples = [pd.Categorical([], dtype=one) for one in distinct if len(one.categories)]
        self._dtype = next(iter(distinct), None)
        if samples:
            self._dtype = pd.api.types.union_categoricals(samples).dtype
        self._recodings = {
            # Code -1, a null, picks the last.
            id(one): np.append(self._dtype.categories.get_indexer(one.categories), -1)
            for one in distinct
            if self._dtype is not None and not _same_categories(one, self._dtype)
        }

    def categorical(self, codes: npt.NDArray[Any], spans: list[_Span]) -> pd.Categorical:
        for origin, start, stop in spans:
            if (recoding := self._recodings.get(id(self._dtypes[origin]))) is not None:
                codes[start:stop] = recoding[codes[start:stop]]
        return pd.Categorical.from_codes(codes, dtype=self._dtype)

    def empty(self, declared: pd.Categorical) -> pd.Categorical:
        if self._dtype is not None:
            return pd.Categorical([], dtype=self._dtype)
        unknown = UNKNOWN_CATEGORIES in declared.categories
        return declared.remove_unused_categories() if unknown else declared


def _same_categories(one: pd.CategoricalDtype, other: pd.CategoricalDtype) -> bool:
    """Unlike ==, heeds the order of the categories, on which the codes depend."""
    return one is other or bool(one == other and one.categories.equals(other.categories))


def _values(field: pd.Series | pd.Index) -> Any:
    return field.to_numpy() if isinstance(field.dtype, np.dtype) else field.array


def _joined(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    return type(arrays[0])._concat_same_type(arrays)
