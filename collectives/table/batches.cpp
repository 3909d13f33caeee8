#include "collectives/table/batches.hpp"

namespace faro::table {
namespace {

/// Small pieces are concatenated until the batch reaches either size.
constexpr std::uint64_t batch_rows = 65536;
constexpr std::size_t batch_bytes = 2 * MiB;
/// A batch is cut at this size. A few bytes of dictionary indices can stand for very many.
constexpr std::size_t largest_batch = 64 * MiB;

/// Pieces up to this size are copied, since a Record from disk keeps a page of tens of KiB.
constexpr std::size_t largest_small_piece = 4 * KiB;

/// Pieces up to this size are prefetched, since their buffers are too short for the processor to do
/// that. It took a fifth off reading 4,096 partitions, in pieces of 8 KiB.
constexpr std::size_t largest_prefetched = 32 * KiB;

void prefetch(ByteView bytes) noexcept {
    for (std::size_t at = 0; at < bytes.size(); at += 64) __builtin_prefetch(&bytes[at], 0, 2);
}

}  // namespace

const Record* Pieces::peek() {
    while (next_ == Records::Iterator()) {
        if (partition_ == contents_->partitions) return nullptr;
        const auto records = contents_->read(partition_);
        next_ = (stream_ ? Producer::in_place(records, *stream_) : records).begin();
        ++partition_;
    }
    return &*next_;
}

Batches::Batches(const std::shared_ptr<const TableContents>& contents)
    : catalog_(contents->catalog),
      pieces_(contents),
      reader_(schema(), catalog_->find()),
      concatenator_(schema(), catalog_->find(), contents->account),
      most_rows_(batch_rows) {}

void Batches::next(ArrowArray* out) {
    if (rows_ == 0) collect();
    if (rows_ > 0) return concatenate(out);
    *out = {};
    // collect() stopped at the end, or has just parsed this piece.
    const auto* piece = pieces_.peek();
    if (piece == nullptr) return;
    auto kept = *piece;
    pieces_.advance();
    export_batch(std::move(kept), out);
}

bool Batches::needs_no_copy(ByteView piece, const Conversion& conversion) {
    return !is_small_piece(peek_rows(piece), piece.size()) &&
           reader_.read(piece, &conversion).final;
}

/// Takes pieces until there are enough for a batch, or the next one needs no copy.
void Batches::collect() {
    for (std::size_t bytes = 0; rows_ < batch_rows && bytes < batch_bytes; pieces_.advance()) {
        const auto* record = pieces_.peek();
        if (record == nullptr) return;
        auto piece = record->data();
        const auto rows = peek_rows(piece);
        const auto* const conversion =
            catalog_->conversion(record->source(), peek_type_number(piece));
        try {
            if (rows == 0 || conversion == nullptr) throw Malformed(schema());
            if (needs_no_copy(piece, *conversion)) return;
        } catch (const Malformed& fault) {
            blame_piece(record->source(), fault);
        }
        if (piece.size() <= largest_small_piece) {
            small_pieces_.reserve(batch_bytes + largest_small_piece);
            piece = {&*small_pieces_.insert(small_pieces_.end(), piece.begin(), piece.end()),
                     piece.size()};
        } else {
            if (piece.size() <= largest_prefetched) prefetch(piece);
            kept_.push_back(*record);
        }
        parts_.push_back({piece, {0, rows}, record->source(), conversion});
        rows_ += rows;
        bytes += piece.size();
    }
}

void Batches::concatenate(ArrowArray* out) {
    // A slightly larger batch is better than a small one for the rest.
    const auto wanted = rows_ < most_rows_ + most_rows_ / 4 ? rows_ : most_rows_;
    auto concatenated = concatenator_.concatenate(parts_, wanted, largest_batch);
    most_rows_ = concatenated.overflowed ? concatenated.rows : std::min(2 * most_rows_, batch_rows);

    rows_ -= concatenated.rows;
    auto part = parts_.begin();
    for (auto rest = concatenated.rows; rest > 0;) {
        const auto used = std::min(rest, part->rows.count);
        rest -= used;
        part->rows = part->rows.part(used, part->rows.count);
        if (part->rows.count == 0) ++part;
    }
    parts_.erase(parts_.begin(), part);
    if (rows_ == 0) {
        kept_.clear();
        small_pieces_.clear();
    }
    reader_.read(concatenated.piece);
    export_batch(std::move(concatenated.memory), out);
}

template <class Memory>
void Batches::export_batch(Memory memory, ArrowArray* out) {
    using Owner = std::pair<Memory, std::shared_ptr<const Catalog>>;
    export_array(schema(), reader_.views(), std::make_shared<Owner>(std::move(memory), catalog_),
                 out);
}

void TableBatches::next(ArrowArray* out) {
    for (batches_->next(out); out->release == nullptr && contents_->rest; batches_->next(out)) {
        batches_ = std::make_unique<Batches>(contents_->rest);
        contents_ = contents_->rest;
    }
}

void export_one_batch(const std::shared_ptr<const TableContents>& contents, ArrowArray* out) {
    const auto& catalog = contents->catalog;
    std::vector<Record> kept;
    std::vector<PieceRows> parts;
    std::uint64_t rows = 0;
    for (auto each = contents; each; each = each->rest) {
        // Each shuffle has its own numbers for the dictionaries that it shares.
        if (each != contents && each->size.rows > 0 && each->catalog->dictionary_bytes() > 0)
            refuse_one_batch("the rows that join_shuffle repeats have dictionaries of their own");
        for (Pieces pieces(each); const auto* record = pieces.peek(); pieces.advance()) {
            const auto piece = kept.emplace_back(*record).data();
            const auto* const conversion =
                each->catalog->conversion(record->source(), peek_type_number(piece));
            if (conversion == nullptr) blame_piece(record->source(), Malformed(catalog->schema()));
            parts.push_back({piece, {0, peek_rows(piece)}, record->source(), conversion});
            rows += peek_rows(piece);
        }
    }
    const auto all = Concatenator(catalog->schema(), catalog->find()).concatenate(parts, rows);
    if (all.rows < rows)
        refuse_one_batch(
            "its offsets or indices would overflow, or its ordered dictionaries differ");
    PieceReader reader(catalog->schema(), catalog->find());
    reader.read(all.piece);
    using Owner = std::pair<std::shared_ptr<const std::byte>, std::shared_ptr<const Catalog>>;
    export_array(catalog->schema(), reader.views(), std::make_shared<Owner>(all.memory, catalog),
                 out);
}

void refuse_one_batch(std::string_view reason) {
    fail(ErrorCode::unsupported,
         "shuffle: the table cannot be one batch, because {}; use more partitions and read each by "
         "itself, or read a stream",
         reason);
}

}  // namespace faro::table
