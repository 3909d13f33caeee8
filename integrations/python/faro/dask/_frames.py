"""Shuffling pandas frames between ranks, unchanged.

Columns that have a codec travel as an Arrow table, beside each row's partition and its source: the
number of its input partition. The others are pickled, a record for each source and partition. So
is the whole of a frame that is not what its Dask DataFrame says it is.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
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
from faro._errors import InvalidArgument
from faro._shuffle import Shuffle
from faro._table import shuffle_table
from faro.dask._columns import Bits, codec_for
from faro.dask._hash import Partitions
from faro.dask._placement import Placement, levels_of

# Columns of one dtype as the rows of an array, and their positions.
Block = tuple[Any, list[int]]


class Side:
    """One Dask DataFrame in an exchange. Its fields are its columns, then its index levels."""

    def __init__(self, meta: pd.DataFrame, keep_index: bool, place: Placement) -> None:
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


class _Run(NamedTuple):
    """The rows of one source within a partition."""

    source: int
    start: int
    stop: int


class Shuffled:
    """Collective. Sends this rank's frames, each with its source, and holds what arrives."""

    def __init__(
        self,
        comm: Communicator,
        side: Side,
        frames: Iterable[tuple[int, pd.DataFrame]],
        sources: int,
        partitions: int,
    ) -> None:
        self._side = side
        self._source = Bits(np.min_scalar_type(sources))
        self._partition = np.min_scalar_type(-partitions - 1)
        # For each categorical field, each source's dtype.
        self._categories: dict[int, dict[int, pd.CategoricalDtype]] = {
            at: {} for at in side.categorical
        }
        with contextlib.ExitStack() as opened:
            self._pickles = opened.enter_context(Shuffle(comm, partitions))
            tables = itertools.chain.from_iterable(itertools.starmap(self._encode, frames))
            self._tables = opened.enter_context(
                shuffle_table(comm, tables, partition_column="partition", partitions=partitions)
            )
            self._pickles.finish()
            everyone = _allgather_objects(comm, self._categories) if side.categorical else []
            self._unions = {
                at: _Union({key: dtype for one in everyone for key, dtype in one[at].items()})
                for at in side.categorical
            }
            opened.pop_all()

    def take(self, partition: int) -> pd.DataFrame:
        """A local partition, by source and then in its order. Only once; any thread."""
        arrived = self._tables.partition(partition)
        pickles = dict(pickle.loads(record.data) for record in self._pickles.read(partition))
        pieces = {key: piece for key, piece in pickles.items() if isinstance(piece, pd.DataFrame)}
        table = pa.table(arrived)
        frame, runs = self._decode(table, pickles) if table.num_rows else (None, [])
        arrived.release()
        self._pickles.release(partition)
        if not pieces:
            return self._empty() if frame is None else frame
        if frame is not None:
            pieces |= {run.source: frame.iloc[run.start : run.stop] for run in runs}
        whole = concat([pieces[source] for source in sorted(pieces)], uniform=True)
        return whole if self._side.keep_index else whole.reset_index(drop=True)

    def _encode(self, source: int, frame: pd.DataFrame) -> Iterator[pa.Table]:
        side = self._side
        if not isinstance(frame, pd.DataFrame) or set(frame.columns) != set(side.meta.columns):
            raise InvalidArgument(
                f"partition {source} has {list(getattr(frame, 'columns', [type(frame)]))}, but its "
                f"Dask DataFrame has the columns {list(side.meta.columns)}"
            )
        if len(frame) == 0:
            return
        fields = side.fields(frame)
        if not side.conforms(frame, fields):
            for partitions in side.place(frame, source):
                for partition, rows in _rows_by_partition(partitions):
                    self._pickles.insert(partition, pickle.dumps((source, frame.take(rows))))
            return

        for at, dtypes in self._categories.items():
            # Pickle writes an object once, however many sources have it.
            last = next(reversed(dtypes.values()), side.dtypes[at])
            dtypes[source] = last if _same_categories(last, fields[at].dtype) else fields[at].dtype
        columns = {
            str(at): codec.encode(fields[at]) for at, codec in enumerate(side.codecs) if codec
        }
        columns["source"] = self._source.encode(np.full(len(frame), source, self._source.dtype))
        objects = {at: _values(fields[at]) for at in side.pickled}
        for partitions in side.place(frame, source):
            for partition, rows in _rows_by_partition(partitions) if objects else ():
                piece = {at: values.take(rows) for at, values in objects.items()}
                self._pickles.insert(partition, pickle.dumps((source, piece)))
            yield pa.table({**columns, "partition": partitions.astype(self._partition, copy=False)})

    def _decode(self, table: pa.Table, pickles: dict[int, Any]) -> tuple[pd.DataFrame, list[_Run]]:
        # Rows arrive by rank. By source, their order does not depend on where Dask kept the input.
        sources = self._source.decode(table["source"])
        edges = [0, *(np.flatnonzero(sources[1:] != sources[:-1]) + 1).tolist(), len(sources)]
        runs = sorted(_Run(int(sources[a]), a, b) for a, b in itertools.pairwise(edges))
        if [run.start for run in runs] != edges[:-1]:
            table = pa.concat_tables(table[run.start : run.stop] for run in runs)
            stops = itertools.accumulate(run.stop - run.start for run in runs)
            runs = [
                _Run(run.source, stop - (run.stop - run.start), stop)
                for run, stop in zip(runs, stops, strict=True)
            ]

        blocks: list[Block] = []
        for bits, positions in self._side.blocks.items():
            blocks.append((np.empty((len(positions), len(sources)), bits.dtype), positions))
            for column, at in zip(*blocks[-1], strict=True):
                bits.decode(table[str(at)], column)
        in_blocks = {at for _, positions in blocks for at in positions}
        arrays = {}
        for at, codec in enumerate(self._side.codecs):
            if codec is None:
                arrays[at] = _joined([pickles[run.source][at] for run in runs])
            elif at not in in_blocks:
                values = codec.decode(table[str(at)])
                union = self._unions.get(at)
                arrays[at] = values if union is None else union.categorical(values, runs)
        return self._side.frame(arrays, blocks, len(sources)), runs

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
        distinct = list({id(dtypes[source]): dtypes[source] for source in sorted(dtypes)}.values())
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

    def categorical(self, codes: npt.NDArray[Any], runs: list[_Run]) -> pd.Categorical:
        for source, start, stop in runs:
            if (recoding := self._recodings.get(id(self._dtypes[source]))) is not None:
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


def _rows_by_partition(partitions: Partitions) -> Iterator[tuple[int, Partitions]]:
    order = np.argsort(partitions, kind="stable")
    counts = np.bincount(partitions)
    used = np.flatnonzero(counts)
    return zip(used.tolist(), np.split(order, counts[used].cumsum()[:-1]), strict=True)


def _allgather_objects(comm: Communicator, mine: object) -> list[Any]:
    joined, sizes = comm.allgatherv(np.frombuffer(pickle.dumps(mine), np.uint8))
    return [pickle.loads(blob.data) for blob in np.split(joined, sizes.cumsum()[:-1])]
