"""Rewrites Parquet or CSV files as Parquet files in which equal keys are together.

    faro run -n 4 python repartition.py --by customer --partitions 16 --to sorted/ orders/*.csv

The files may be larger than memory. CSV columns get the types that the first file suggests.
"""

import argparse
from pathlib import Path

import faro
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("files", nargs="+")
parser.add_argument("--by", action="append", required=True, help="a key column; may be repeated")
parser.add_argument("--partitions", type=int, help="by default, one for each rank")
parser.add_argument("--to", type=Path, required=True, help="a new or empty directory")
args = parser.parse_args()
if args.to.exists() and any(args.to.iterdir()):
    parser.error(f"{args.to} is not empty")

with faro.init() as comm:
    is_csv = ".csv" in Path(args.files[0].lower()).suffixes
    dataset = ds.dataset(args.files, format="csv" if is_csv else "parquet")
    pieces = list(dataset.get_fragments())
    if not is_csv:
        pieces = [group for file in pieces for group in file.split_by_row_group()]
    share = pieces[comm.rank :: comm.size]
    # With pandas' metadata, a column that was once an index would be dropped.
    mine = ds.FileSystemDataset(share, dataset.schema.remove_metadata(), dataset.format)

    # Only Parquet knows its length without being read.
    progress = is_csv or sum(piece.row_groups[0].num_rows for piece in share)
    batches = mine.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    with faro.shuffle_table(
        comm, batches, by=args.by, partitions=args.partitions, progress=progress
    ) as shuffled:
        args.to.mkdir(parents=True, exist_ok=True)
        for partition in shuffled:
            reader = pa.RecordBatchReader.from_stream(partition)
            with pq.ParquetWriter(args.to / f"{partition.id:05}.parquet", reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
            partition.release()
