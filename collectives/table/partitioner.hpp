// Cutting a stream's batches into a piece for each partition.
#pragma once

#include "collectives/table/row_order.hpp"
#include "collectives/table/sizes.hpp"
#include "lib/arrow/piece.hpp"

namespace faro::table {

/// The sender of one stream's rows, on one thread. For each chunk of a batch it sorts the row
/// numbers by partition, measures the pieces, gets room for them and writes them by column.
class Partitioner {
public:
    /// The references must outlive this. Each piece carries `type_number`, for the Catalog.
    Partitioner(const Producer& producer, const Type& schema, std::size_t type_number,
                const Partitioning& partitioning, SentSizes& sizes);

    /// Sends some rows from `first` on, and returns how many. `threads` share the memory for this.
    [[nodiscard]] std::uint64_t send_some(const View* batch, std::uint64_t first,
                                          const Assign& assign, std::size_t threads);

private:
    struct Room;
    struct Chunk;

    [[nodiscard]] Room plan_room(std::size_t threads) const;
    [[nodiscard]] std::uint64_t guess_rows(const View* batch, const Room& room);
    [[nodiscard]] Rows cut(const View* batch, std::uint64_t first, const Room& room) const;
    [[nodiscard]] std::size_t work_bytes(Rows rows) const noexcept;
    [[nodiscard]] std::uint64_t measure(Chunk& chunk);
    void write(Chunk& chunk, std::span<const shuffle::FillTarget> targets);
    template <class Visit>
    void pass(const Chunk& chunk, std::span<const std::uint32_t> pieces, bool writing, Visit visit);
    template <class Copy>
    void sweep(const Chunk& chunk, const Type& column, std::span<const std::uint32_t> pieces,
               Copy copy);
    void append_column(const Chunk& chunk, const Type& column,
                       std::span<const std::uint32_t> pieces);
    [[nodiscard]] bool keeps_extents() const noexcept { return extents_at_.back() > 0; }
    [[nodiscard]] Extent* extents_of(const Chunk& chunk, std::size_t piece,
                                     const Type& column) const noexcept;
    void stage(Chunk& chunk, std::uint64_t bytes);
    void stream_pieces(const Chunk& chunk);
    void count_sizes(const Chunk& chunk);

    const Producer& producer_;
    const Type& schema_;
    std::size_t type_number_;
    /// For each column, and then the end: its place among the Extents that are kept for a piece.
    /// Flat columns need none. If the others would leave a chunk little room for rows, all are 0,
    /// and each column is measured again as it is written.
    std::vector<std::size_t> extents_at_;
    const Partitioning& partitioning_;
    SentSizes& sizes_;
    /// How many rows the next chunk should try.
    std::uint64_t rows_ = 0;
    std::vector<Output> outputs_;
    std::vector<std::byte> small_memory_;
    std::vector<std::byte> staged_;
};

}  // namespace faro::table
