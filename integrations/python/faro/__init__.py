"""Collective communications for arrays and Arrow tables: alltoallv, allgather and a shuffle.

Every rank of a job runs the same program, under `faro run`, mpirun, srun or torchrun::

    comm = faro.init()
    total = comm.allreduce(numpy.ones(3), "sum")
    with faro.shuffle_table(comm, table, by=["key"]) as result:
        mine = pyarrow.table(result)
"""

import importlib as _importlib
import typing as _typing

from faro import _core
from faro._calls import Request
from faro._communicator import Communicator
from faro._core import GpuRecord, Record
from faro._errors import (
    Aborted,
    Error,
    InvalidArgument,
    Mismatch,
    OutOfResources,
    PeerLost,
    System,
    Timeout,
    Unsupported,
)
from faro._join import for_threads, init
from faro._planned import JoinShuffle, join_shuffle, range_shuffle
from faro._run import run
from faro._shuffle import Shuffle
from faro._table import (
    Partition,
    Report,
    ShuffledTable,
    Table,
    TableShuffle,
    allgather_table,
    shuffle_table,
)

__version__ = _core.version

__all__ = [
    "Aborted",
    "Communicator",
    "Error",
    "GpuRecord",
    "InvalidArgument",
    "JoinShuffle",
    "Mismatch",
    "OutOfResources",
    "Partition",
    "PeerLost",
    "Record",
    "Report",
    "Request",
    "Shuffle",
    "ShuffledTable",
    "System",
    "Table",
    "TableShuffle",
    "Timeout",
    "Unsupported",
    "allgather_table",
    "for_threads",
    "init",
    "join_shuffle",
    "range_shuffle",
    "run",
    "shuffle_table",
]

# Tracebacks, help() and pickles show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Importing Dask takes a second, so `faro.dask` waits until it is used."""
        if name == "dask":
            return _importlib.import_module("faro.dask")
        raise AttributeError(f"module 'faro' has no attribute {name!r}")
