"""What a table shuffle says of itself: sizes, the report, and the warning about skew."""

import json

import faro
import numpy as np
import pyarrow as pa
import pytest
from harness import run_threads


def test_the_report_has_every_rank_and_the_largest_partitions():
    name = 'a "key"\n'
    table = pa.table({name: np.repeat(np.arange(8), np.arange(8) * 5000)})

    def body(comm):
        options = {"partition_column": name, "partitions": 8, "memory_limit": "256KiB"}
        with faro.shuffle_table(comm, table, **options) as result:
            return result.report(), result.statistics()["spilled_bytes"]

    (report, spilled), (other, _) = run_threads(2, body)
    assert report == other
    facts = json.loads(report.json)
    assert [rank["rows"] for rank in facts["ranks"]] == [120_000, 160_000]
    assert facts["bytes"] == 2 * table.nbytes
    assert 0 < facts["ranks"][0]["spilled_bytes"] <= spilled
    assert [part["partition"] for part in facts["largest_partitions"]] == [7, 6, 5, 4, 3]
    assert "  7 on rank 1: 70000 rows, " in str(report)
    assert "2.00 times the mean" in str(report)
    assert len(str(report).splitlines()) == 10


def test_a_report_on_one_rank_alone_is_named_in_the_error():
    def body(comm):
        result = faro.shuffle_table(comm, None, "k")
        with pytest.raises(faro.Mismatch, match="the report of a shuffle"):
            result.report() if comm.rank == 0 else faro.shuffle_table(comm, None, "k")

    run_threads(2, body)


def test_sizes_of_very_many_partitions():
    places = np.random.default_rng(0).integers(0, 70_000, 100_000)

    def body(comm):
        with faro.shuffle_table(
            comm, pa.table({"p": places}), partition_column="p", partitions=70_000
        ) as result:
            return [partition.num_rows for partition in result]

    counts = 2 * np.bincount(places, minlength=70_000)
    assert run_threads(2, body) == [counts[0::2].tolist(), counts[1::2].tolist()]


@pytest.mark.parametrize("share", [0.0, 0.9])
def test_one_warning_names_the_remedy_for_skew(share, capfd):
    rng = np.random.default_rng(0)
    table = pa.table({"k": np.where(rng.random(300_000) < share, 0, np.arange(300_000))})
    run_threads(3, lambda comm: faro.shuffle_table(comm, table, "k").close())
    assert capfd.readouterr().err.count("use join_shuffle") == (share > 0)
    run_threads(3, lambda comm: faro.join_shuffle(comm, table, table[:9], "k", how="outer").close())
    assert capfd.readouterr().err == ""
