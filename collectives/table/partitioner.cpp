#include "collectives/table/partitioner.hpp"

#include "collectives/table/concatenator.hpp"
#include "lib/arrow/append.hpp"

#include <algorithm>
#include <numeric>

namespace faro::table {
namespace {

/// The rows that a piece should have, where memory allows. Readers take some microseconds for each
/// batch, and export pieces of this size without a copy.
constexpr std::uint64_t piece_rows = 16384;
constexpr std::uint64_t fewest_rows = 131072;
constexpr std::uint64_t most_rows = std::uint64_t{1} << 20;
constexpr std::uint64_t most_bytes = 48 * MiB;

/// Working memory up to this size is too small to be worth counting.
constexpr std::size_t most_uncounted = MiB;

/// Rows sampled to estimate the row size. Chunks this small usually take the staging path.
constexpr std::uint64_t sample_rows = 1024;

/// Pieces are written in groups that need about this many Outputs.
constexpr std::size_t most_outputs = 8192;

constexpr std::size_t line = 64;

/// The processor cannot predict where the next piece is written. So the target is prefetched this
/// many pieces ahead, up to this many bytes.
constexpr std::size_t pieces_ahead = 4;
constexpr std::size_t most_written_ahead = KiB;

void write_ahead(const BufferWriter& writer, std::size_t bytes) noexcept {
    if (!writer) return;
    for (std::size_t at = 0; at < bytes; at += line) __builtin_prefetch(writer.at + at, 1);
}

/// A prefetcher for some rows of a column, which will be read in random order.
class ReadAhead {
public:
    ReadAhead(const Type& column, const View& view, Rows rows, std::size_t steps) noexcept {
        if (count_buffers(column.layout) == 0 || rows.count == 0) return;
        const auto slot = view.offset + rows.base;
        parts_[0] = {view.first + slot * column.width, rows.count * column.width};
        if (column.layout == ArrayLayout::binary) {
            const auto begin = load_number(view.first, column.width, slot);
            const auto end = load_number(view.first, column.width, slot + rows.count);
            if (begin <= end && end <= view.string_bytes)
                parts_[1] = {view.second + begin, end - begin};
        }
        for (std::size_t part = 0; part < parts_.size(); ++part) {
            // Longer values need no prefetching.
            if (parts_[part].size() > rows.count * line) parts_[part] = {};
            steps_[part] = (parts_[part].size() / steps + line) / line * line;
        }
    }

    void step() noexcept {
        for (std::size_t part = 0; part < parts_.size(); ++part) {
            auto& rest = parts_[part];
            const auto bytes = std::min(steps_[part], rest.size());
            for (std::size_t at = 0; at < bytes; at += line) __builtin_prefetch(&rest[at], 0, 2);
            rest = rest.subspan(bytes);
        }
    }

private:
    std::array<ByteView, 2> parts_;
    std::array<std::size_t, 2> steps_{};
};

}  // namespace

/// The bytes that one chunk may take.
struct Partitioner::Room {
    /// The scratch memory that this thread may take.
    std::uint64_t share;
    /// For the chunk's pieces, with their parcel_overhead().
    std::uint64_t pieces;
    std::uint64_t work;
    std::uint64_t packing;

    /// The size to aim for, so that few chunks turn out too large.
    [[nodiscard]] std::uint64_t target() const noexcept { return pieces / 8 * 7; }
};

/// The rows that are sent together, and the working memory for them.
struct Partitioner::Chunk {
    Chunk(const Partitioner& partitioner, const View* of, Rows some, Arena& arena) noexcept
        : batch(of),
          rows(some),
          order(partitioner.producer_, partitioner.partitioning_, some, arena) {
        const auto pieces = order.most_groups();
        arena.take(entries, pieces);
        arena.take(bytes, pieces);
        arena.take(next, pieces);
        arena.take(chosen, pieces);
        arena.take(extents, pieces * partitioner.extents_at_.back());
    }

    [[nodiscard]] bool is_packed(std::size_t piece) const noexcept {
        return is_small_piece(order.groups()[piece].rows, bytes[piece].packed);
    }

    const View* batch;
    Rows rows;
    RowOrder order;

    // For each piece, in the order of the groups.
    std::span<shuffle::RecordEntry> entries;
    std::span<ColumnBytes> bytes;
    /// Where its next column goes.
    std::span<std::byte*> next;
    /// For each node that has a place in `extents_at_`.
    std::span<Extent> extents;

    /// The numbers of the pieces that a pass is for.
    std::span<std::uint32_t> chosen;
};

Partitioner::Partitioner(const Producer& producer, const Type& schema, std::size_t type_number,
                         const Partitioning& partitioning, SentSizes& sizes)
    : producer_(producer),
      schema_(schema),
      type_number_(type_number),
      extents_at_{0},
      partitioning_(partitioning),
      sizes_(sizes) {
    for (const auto& column : schema.children)
        extents_at_.push_back(extents_at_.back() + (is_flat(column) ? 0 : column.nodes));
    const auto room = std::max<std::size_t>(producer.largest_parcel(), most_uncounted) / 4;
    if (partitioning.partitions * extents_at_.back() * sizeof(Extent) > room)
        std::ranges::fill(extents_at_, 0);
}

std::uint64_t Partitioner::send_some(const View* batch, std::uint64_t first, const Assign& assign,
                                     std::size_t threads) {
    const auto room = plan_room(threads);
    if (first == 0) rows_ = guess_rows(batch, room);
    for (bool retry = false;; retry = true) {
        const auto rows = cut(batch, first, room);
        const auto packing = retry || rows.count > sample_rows ? room.packing : 0;
        const auto work = work_bytes(rows);
        Block block;
        if (work + packing > most_uncounted && work + packing <= room.share) {
            block = producer_.take_memory(work + packing);
        } else if (small_memory_.size() < work + packing) {
            small_memory_.resize(work + packing);
        }
        const auto memory = block ? block.bytes() : std::span(small_memory_);
        Arena arena(memory.data());
        Chunk chunk(*this, batch, rows, arena);

        chunk.order.sort(assign);
        const auto bytes = measure(chunk);
        const auto pieces = chunk.entries.size();
        const auto parcels = std::min<std::size_t>(producer_.ranks(), pieces);
        const auto indexed = bytes + shuffle::parcel_overhead(pieces, parcels);
        rows_ = std::min(rows.count * room.target() / indexed, std::max(rows_, 4 * rows.count));

        if (bytes <= Producer::most_staged) {
            stage(chunk, bytes);
        } else if (indexed <= room.pieces && packing == room.packing) {
            producer_.place(chunk.entries, [&](auto targets) { write(chunk, targets); },
                            {memory, work});
        } else if (rows.count == 1) {
            stream_pieces(chunk);
        } else {
            continue;
        }
        count_sizes(chunk);
        return rows.count;
    }
}

Partitioner::Room Partitioner::plan_room(std::size_t threads) const {
    const bool remote = producer_.spans_hosts();
    const std::uint64_t share = producer_.largest_parcel() / threads;
    const auto pieces = std::clamp<std::uint64_t>(remote ? share / 8 * 5 : share,
                                                  Producer::most_staged, most_bytes);
    return {.share = share,
            .pieces = pieces,
            .work = std::max<std::uint64_t>(remote ? share / 8 * 3 : share, most_uncounted),
            .packing = remote && pieces > Producer::most_staged ? pieces : 0};
}

std::uint64_t Partitioner::guess_rows(const View* batch, const Room& room) {
    if (batch->length <= sample_rows) return sample_rows;
    outputs_.assign(schema_.nodes, {});
    append(schema_, batch, {0, sample_rows}, outputs_.data());
    const auto copies = std::max<std::size_t>(partitioning_.copies.size(), 1);
    return sample_rows * room.target() / copies / piece_bytes(schema_, outputs_.data());
}

Rows Partitioner::cut(const View* batch, std::uint64_t first, const Room& room) const {
    const auto rest = batch->length - first;
    const auto wanted = std::clamp(partitioning_.partitions * piece_rows, fewest_rows, most_rows);
    Rows rows{batch->offset + first, std::clamp<std::uint64_t>(rows_, 1, std::min(wanted, rest))};
    while (rows.count > 1 && work_bytes(rows) > room.work) rows.count -= (rows.count + 7) / 8;
    // Equal chunks, rather than a short last one.
    const auto chunks = (rest + rows.count - 1) / rows.count;
    return rows.part(0, (rest + chunks - 1) / chunks);
}

std::size_t Partitioner::work_bytes(Rows rows) const noexcept {
    Arena arena;
    std::ignore = Chunk(*this, nullptr, rows, arena);
    return arena.bytes();
}

/// Appends every column's rows to each of `pieces`. Calls `visit` with a piece's number, a column
/// and its Outputs: before the append when `writing`, and after it when measuring.
template <class Visit>
void Partitioner::pass(const Chunk& chunk, std::span<const std::uint32_t> pieces, bool writing,
                       Visit visit) {
    for (const auto& column : schema_.children) {
        for (auto rest = pieces; !rest.empty();) {
            const auto some = rest.first(std::min(rest.size(), 1 + most_outputs / column.nodes));
            rest = rest.subspan(some.size());
            outputs_.assign(some.size() * column.nodes, {});
            const auto each = [&](auto call) {
                for (std::size_t index = 0; index < some.size(); ++index) {
                    call(some[index], column, &outputs_[index * column.nodes]);
                }
            };
            if (writing && !is_flat(column) && !keeps_extents()) append_column(chunk, column, some);
            if (writing) each(visit);
            if (writing || !is_flat(column)) {
                append_column(chunk, column, some);
            } else {
                // A flat column has the same size, whichever rows are picked.
                each([&](std::size_t piece, const Type&, Output* out) {
                    append(column, chunk.batch + column.at,
                           chunk.rows.part(0, chunk.order.groups()[piece].rows), out);
                });
            }
            if (!writing) each(visit);
        }
    }
}

/// Calls `copy` with each piece's rows of `column` and its Outputs, window by window.
template <class Copy>
void Partitioner::sweep(const Chunk& chunk, const Type& column,
                        std::span<const std::uint32_t> pieces, Copy copy) {
    const auto& order = chunk.order;
    const auto groups = order.groups();
    const auto nodes = column.nodes;
    auto* const outputs = outputs_.data();
    const auto usual_bytes = order.window(0).count / groups.size() * column.width;
    const auto written_ahead = std::min(usual_bytes + line, most_written_ahead);
    for (std::size_t window = 0; window < order.windows(); ++window) {
        const bool last = window + 1 == order.windows();
        const auto& next = last && &column != &schema_.children.back() ? (&column)[1] : column;
        ReadAhead ahead(next, chunk.batch[next.at], order.window(last ? 0 : window + 1),
                        pieces.size());
        for (std::size_t index = 0; index < pieces.size(); ++index) {
            ahead.step();
            if (index + pieces_ahead < pieces.size()) {
                write_ahead(outputs[(index + pieces_ahead) * nodes].first, written_ahead);
            }
            copy(order.rows_of(groups[pieces[index]], window), outputs + index * nodes);
        }
    }
}

void Partitioner::append_column(const Chunk& chunk, const Type& column,
                                std::span<const std::uint32_t> pieces) {
    const auto* const view = chunk.batch + column.at;
    const bool plain = column.layout == ArrayLayout::fixed && view->validity == nullptr &&
                       std::has_single_bit(column.width) && column.width <= 8;
    if (!plain) {
        return sweep(chunk, column, pieces,
                     [&](Rows rows, Output* out) { append(column, view, rows, out); });
    }
    // A piece has few rows in a window, so append()'s dispatch would take as long as the copy.
    const auto* const values = view->first + view->offset * column.width;
    with_unsigned(column.width, [&](auto zero) {
        sweep(chunk, column, pieces, [&, values](Rows rows, Output* out) {
            if (rows.picks == nullptr) return append(column, view, rows, out);
            gather<decltype(zero)>(out->first, values, rows);
        });
    });
}

Extent* Partitioner::extents_of(const Chunk& chunk, std::size_t piece,
                                const Type& column) const noexcept {
    return &chunk.extents[piece * extents_at_.back() +
                          extents_at_[&column - schema_.children.data()]];
}

/// Returns the bytes of all pieces, or more than any Room if a piece overflows its offsets.
std::uint64_t Partitioner::measure(Chunk& chunk) {
    const auto groups = chunk.order.groups();
    const auto all = chunk.chosen.first(groups.size());
    std::iota(all.begin(), all.end(), 0U);
    const TableHeader header(schema_, chunk.batch, type_number_);
    std::fill_n(chunk.bytes.begin(), all.size(),
                ColumnBytes{header.bytes(false), header.bytes(true)});
    bool overflowed = false;
    pass(chunk, all, false, [&](std::size_t piece, const Type& column, const Output* out) {
        chunk.bytes[piece].add(column, out);
        if (is_flat(column)) return;
        overflowed |= !column.children.empty() && !fits(column, out);
        if (!keeps_extents()) return;
        auto* const extents = extents_of(chunk, piece, column);
        for (std::size_t node = 0; node < column.nodes; ++node) extents[node] = out[node].extent;
    });

    chunk.entries = chunk.entries.first(all.size());
    std::uint64_t total = overflowed ? 2 * most_bytes : 0;
    for (const auto piece : all) {
        const auto& bytes = chunk.bytes[piece];
        const auto size = chunk.is_packed(piece) ? padded(bytes.packed) : bytes.aligned;
        chunk.entries[piece] = {groups[piece].position, 0, static_cast<std::uint32_t>(size)};
        total += size;
    }
    return total;
}

void Partitioner::write(Chunk& chunk, std::span<const shuffle::FillTarget> targets) {
    const TableHeader header(schema_, chunk.batch, type_number_);
    const auto groups = chunk.order.groups();
    std::size_t count = 0;
    for (auto [entries, at] : targets) {
        for (const auto& entry : entries) {
            const auto piece = static_cast<std::uint32_t>(&entry - chunk.entries.data());
            const bool packed = chunk.is_packed(piece);
            if (packed) std::memset(at + entry.size - piece_alignment, 0, piece_alignment);
            chunk.next[piece] = header.write(groups[piece].rows, packed, at);
            chunk.chosen[count++] = piece;
            at += entry.size;
        }
    }
    // In this order, each window's row numbers are read from front to back.
    const auto pieces = chunk.chosen.first(count);
    std::ranges::sort(pieces, {}, [&](auto piece) { return groups[piece].bucket; });
    pass(chunk, pieces, true, [&](std::size_t piece, const Type& column, Output* out) {
        if (is_flat(column)) {
            out->extent = {.rows = groups[piece].rows,
                           .nullable = chunk.batch[column.at].validity != nullptr};
        } else if (keeps_extents()) {
            const auto* const extents = extents_of(chunk, piece, column);
            for (std::size_t node = 0; node < column.nodes; ++node)
                out[node].extent = extents[node];
        }
        auto& next = chunk.next[piece];
        next =
            chunk.is_packed(piece) ? lay_out_packed(column, out, next) : lay_out(column, out, next);
    });
}

void Partitioner::stage(Chunk& chunk, std::uint64_t bytes) {
    staged_.resize(std::max(staged_.size(), bytes));
    const shuffle::FillTarget target{chunk.entries, staged_.data()};
    write(chunk, {&target, 1});
    const auto* next = staged_.data();
    for (const auto& entry : chunk.entries) {
        producer_.insert(entry.position, {std::exchange(next, next + entry.size), entry.size});
    }
}

void Partitioner::count_sizes(const Chunk& chunk) {
    const auto groups = chunk.order.groups();
    sizes_.add(groups.size(), [&](std::size_t piece) {
        return PartitionSize{groups[piece].position,
                             {groups[piece].rows, chunk.bytes[piece].buffers}};
    });
}

/// Sends one row that is too large for a parcel.
void Partitioner::stream_pieces(const Chunk& chunk) {
    const auto append_row = [&](Output* out) {
        append(schema_, chunk.batch, {chunk.rows.base - chunk.batch->offset, 1}, out);
    };
    outputs_.assign(schema_.nodes, {});
    append_row(outputs_.data());
    outputs_[0].extent.detail = type_number_;
    if (!fits(schema_, outputs_.data())) {
        fail(ErrorCode::unsupported,
             "the values of one row overflow their offsets when written out; use a large_ type");
    }
    for (const auto& entry : chunk.entries) {
        producer_.stream_record(
            entry.position, piece_bytes(schema_, outputs_.data()),
            [&](const auto& emit) { stream_piece(schema_, outputs_.data(), append_row, emit); });
    }
}

}  // namespace faro::table
