// Reading partitions as Arrow batches of a useful size.
#pragma once

#include "collectives/table/concatenator.hpp"
#include "collectives/table/contents.hpp"

namespace faro::table {

/// One pass over a table's pieces.
class Pieces {
public:
    /// With a stream, pieces that are in GPU memory stay there, for use on it.
    explicit Pieces(std::shared_ptr<const TableContents> contents,
                    std::optional<Stream> stream = {}) noexcept
        : contents_(std::move(contents)), stream_(stream) {}

    /// The current piece, or null after the last.
    [[nodiscard]] const Record* peek();
    void advance() { ++next_; }

private:
    std::shared_ptr<const TableContents> contents_;
    std::optional<Stream> stream_;
    std::size_t partition_ = 0;
    Records::Iterator next_;
};

/// The batches of one stream: large pieces as they are, others concatenated. Not thread-safe.
class Batches {
public:
    explicit Batches(const std::shared_ptr<const TableContents>& contents);

    [[nodiscard]] const Type& schema() const noexcept { return catalog_->schema(); }

    /// At the end, `out` is marked as released.
    void next(ArrowArray* out);

private:
    [[nodiscard]] bool needs_no_copy(ByteView piece, const Conversion& conversion);
    void collect();
    void concatenate(ArrowArray* out);
    template <class Memory>
    void export_batch(Memory memory, ArrowArray* out);

    std::shared_ptr<const Catalog> catalog_;
    Pieces pieces_;
    PieceReader reader_;
    Concatenator concatenator_;

    /// The rows that wait to be concatenated, which lie in `kept_` or `small_pieces_`.
    std::vector<PieceRows> parts_;
    std::uint64_t rows_ = 0;
    std::vector<Record> kept_;
    std::vector<std::byte> small_pieces_;
    /// The rows to try in the next batch. It falls when offsets or indices overflow.
    std::uint64_t most_rows_;
};

/// The batches of a table, and then those of its `rest`.
class TableBatches {
public:
    explicit TableBatches(std::shared_ptr<const TableContents> contents)
        : contents_(std::move(contents)), batches_(std::make_unique<Batches>(contents_)) {}

    [[nodiscard]] const Type& schema() const noexcept { return batches_->schema(); }
    void next(ArrowArray* out);

private:
    std::shared_ptr<const TableContents> contents_;
    std::unique_ptr<Batches> batches_;
};

/// All rows of a table and of its `rest`.
void export_one_batch(const std::shared_ptr<const TableContents>& contents, ArrowArray* out);

/// Throws `unsupported`.
[[noreturn]] void refuse_one_batch(std::string_view reason);

}  // namespace faro::table
