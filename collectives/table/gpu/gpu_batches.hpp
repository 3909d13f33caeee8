// Reading partitions as Arrow batches that are put together in GPU memory.
#pragma once

#include "collectives/table/batches.hpp"
#include "collectives/table/gpu/kernel_stream.hpp"

namespace faro::table {

/// The counterpart of Batches. Pieces that are on the GPU stay there, and the others are copied
/// there as they are. Kernels then concatenate each column. Not thread-safe.
class GpuBatches {
public:
    /// Whether the kernels can read these pieces with no conversion.
    [[nodiscard]] static bool takes(const TableContents& contents) noexcept;

    /// The batches are for use on `reader`. Throws `unsupported` as KernelStream does.
    GpuBatches(const std::shared_ptr<const TableContents>& contents, const GpuMemory& gpu,
               Stream reader);

    /// The pieces up to about `most_bytes`. At the end, a batch with no rows.
    void next(std::uint64_t most_bytes, ArrowArray* out);

private:
    /// The pieces of one batch.
    struct Collected {
        std::vector<gpu::Piece> pieces;
        std::vector<int> sources;
        /// By piece, then by column.
        std::vector<gpu::Column> parts;
        std::vector<Record> records;
        std::vector<std::shared_ptr<std::byte>> uploads;
        /// The unused end of the last of `uploads`.
        std::span<std::byte> room;
    };

    [[nodiscard]] const Type& schema() const noexcept { return catalog_->schema(); }
    [[nodiscard]] Collected collect(std::uint64_t most_bytes);
    void upload(const Record& record, Collected& collected);
    [[nodiscard]] std::vector<gpu::Column> parse(Collected& collected,
                                                 std::span<gpu::Piece> pieces_there,
                                                 std::span<gpu::Column> parts_there) const;
    [[nodiscard]] std::shared_ptr<std::byte> allocate_targets(
        std::span<gpu::Concatenation> columns, std::span<const gpu::Column> parts) const;

    std::shared_ptr<const Catalog> catalog_;
    const GpuMemory& gpu_;
    Stream reader_;
    KernelStream stream_;
    Pieces pieces_;
    PieceReader host_reader_;
};

}  // namespace faro::table
