// Checking the result of the table benchmark.
#pragma once

#include "perf/table_input.hpp"

namespace faro::perf {

class TableCheck {
public:
    /// With a GPU, the rows are read from its memory.
    TableCheck(Gpu* gpu, bool strings) : gpu_(gpu), strings_(strings) {}

    void read(const Table& rows, std::size_t partition);

    /// Collective. The rows with a wrong value on this rank. Rank 0 adds one for each key that is
    /// in several partitions, and the rows that are missing or surplus, or one if the checksum
    /// differs.
    [[nodiscard]] std::size_t count_wrong(Communicator& comm, std::size_t rows_inserted,
                                          std::uint64_t checksum_inserted);

private:
    template <class ArrowStream, class Batch>
    void read_batches(ArrowStream& stream, std::int64_t partition);
    void read_rows(const ArrowArray& batch, std::size_t start, std::size_t count,
                   std::int64_t partition);

    Gpu* gpu_;
    bool strings_;
    std::uint64_t rows_ = 0;
    std::uint64_t checksum_ = 0;
    std::size_t wrong_ = 0;
    /// For each key, the lowest and the highest partition that has it.
    std::vector<std::int64_t> lowest_ =
        std::vector<std::int64_t>(TableRow::distinct_keys, INT64_MAX);
    std::vector<std::int64_t> highest_ = std::vector<std::int64_t>(TableRow::distinct_keys, -1);
};

}  // namespace faro::perf
