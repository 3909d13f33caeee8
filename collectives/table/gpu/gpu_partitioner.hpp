// Cutting batches that are in GPU memory into a piece for each partition.
#pragma once

#include "collectives/table/gpu/kernel_stream.hpp"
#include "collectives/table/key_hasher.hpp"
#include "collectives/table/sizes.hpp"
#include "lib/arrow/piece.hpp"

#include <deque>

namespace faro::table {

/// The counterpart of Partitioner, with the same hash and the same pieces. For each chunk of a
/// batch the GPU sorts the row numbers by partition, the host lays the pieces out, and the GPU
/// writes them. They are sent while the next chunk is sorted.
class GpuPartitioner {
public:
    /// Whether the kernels can hash these keys into so many partitions.
    [[nodiscard]] static bool takes(const Producer& producer, const KeyHasher& keys) noexcept;

    /// The references must outlive this.
    GpuPartitioner(const Producer& producer, const KernelStream& stream, const Type& schema,
                   std::size_t type_number, const KeyHasher& keys, SentSizes& sizes);

    /// Takes the columns of a batch of `rows`. They must stay until the stream has been waited for.
    void begin(std::vector<gpu::Column> columns, std::uint64_t rows);

    /// Sends some rows from `first` on, and returns how many. 0 if they have a bad offset or
    /// partition number.
    [[nodiscard]] std::uint64_t send_some(std::uint64_t first);

    /// Returns once no more than `most` chunks are on their way, and hold GPU memory.
    void await_sends(std::size_t most);

private:
    /// The places of the working memory's parts.
    struct Work {
        std::span<gpu::Column> columns;
        std::span<gpu::Key> keys;
        std::span<gpu::StringSums> sums;
        std::span<std::uint16_t> partition_of;
        std::span<std::uint32_t> order;
        std::span<std::byte> workspace;
        std::span<std::uint64_t> sums_by_row;
        /// The fault, the starts, and then each string column's sums by partition.
        std::span<std::uint64_t> results;
        std::span<gpu::Target> targets;
        std::span<gpu::Store> stores;
    };
    /// A copy of Work::results.
    struct Counts;

    [[nodiscard]] std::size_t place_work(std::byte* memory);
    [[nodiscard]] std::vector<gpu::Key> key_columns() const;
    [[nodiscard]] Counts sort(const gpu::Chunk& chunk);
    void measure(const Counts& counts, std::uint32_t partition);
    void write(const gpu::Chunk& chunk, const Counts& counts);

    const Producer& producer_;
    const KernelStream& stream_;
    const Type& schema_;
    std::size_t type_number_;
    const KeyHasher& keys_;
    SentSizes& sizes_;
    std::uint32_t partitions_;
    /// The size to aim for in a chunk's pieces, and in its working memory.
    std::uint64_t chunk_bytes_;

    std::uint64_t batch_rows_ = 0;
    std::uint64_t chunk_rows_ = 0;
    std::vector<gpu::Column> columns_;
    std::vector<std::uint32_t> string_columns_;
    std::vector<gpu::StringSums> sums_;
    std::shared_ptr<std::byte> work_memory_;
    std::size_t work_bytes_ = 0;
    Work work_;
    std::vector<Output> outputs_;
    std::deque<std::future<void>> sending_;
};

}  // namespace faro::table
