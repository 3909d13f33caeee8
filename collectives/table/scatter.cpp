#include "collectives/table/scatter.hpp"

#include "collectives/table/append.hpp"

#include <algorithm>
#include <numeric>

namespace faro::table {
namespace {

/// A chunk is cut to give pieces of this many rows, where memory allows. Readers take some
/// microseconds for each batch, and pieces of this size are handed out as they are.
constexpr std::uint64_t piece_rows = 16384;
constexpr std::uint64_t fewest_rows = 131072;
constexpr std::uint64_t most_rows = std::uint64_t{1} << 20;
constexpr std::uint64_t most_bytes = 48 * MiB;

/// All pieces advance together through a column, so that a window of this many rows is all that
/// must stay in the cache. But no piece is visited for fewer than `shortest_visit` rows.
constexpr std::uint64_t window_rows = 16384;
constexpr std::uint64_t shortest_visit = 128;

/// Working memory up to this size is too small to be worth counting.
constexpr std::size_t most_uncounted = MiB;

/// So few rows show how large a row is. Most chunks of so few are staged.
constexpr std::uint64_t sample_rows = 1024;

/// Pieces are written in groups that need about this many Outputs.
constexpr std::size_t most_outputs = 8192;

/// Positions are sorted by digits of up to this many bits.
constexpr unsigned widest_digit = 14;

}  // namespace

/// The bytes that one chunk may take.
struct Scatter::Room {
    /// What the shuffle will lend this thread.
    std::uint64_t share;
    /// For its pieces, and the shuffle's index of them.
    std::uint64_t pieces;
    std::uint64_t work;
    std::uint64_t packing;

    /// What to aim for, so that few chunks turn out too large.
    [[nodiscard]] std::uint64_t target() const noexcept { return pieces / 8 * 7; }
};

struct Scatter::Chunk {
    struct Piece {
        /// Its rows, in `order`.
        std::uint32_t first;
        std::uint32_t count;
        std::uint64_t bytes;
        /// Where its next column goes.
        std::byte* next;
    };

    const View* batch;
    std::uint64_t first;
    std::uint64_t rows;

    // In the working memory.
    std::span<std::uint32_t> positions{};
    std::span<std::uint32_t> order{};
    std::span<std::uint32_t> spare{};
    std::span<Piece> pieces{};
    std::span<shuffle::Entry> entries{};
    /// The numbers of the pieces that a pass is for.
    std::span<std::uint32_t> chosen{};
    /// For each piece, for each node.
    std::span<Extent> extents{};
    std::byte* packing = nullptr;

    [[nodiscard]] Rows rows_of(std::size_t number) const noexcept {
        const auto& piece = pieces[number];
        return {batch->offset + first, piece.count,
                piece.count == rows ? nullptr : &order[piece.first]};
    }
};

Scatter::Scatter(const Post& post, const Type& schema, const Rule& rule)
    : post_(post), schema_(schema), rule_(rule), keys_(schema, rule) {}

std::uint64_t Scatter::send_some(const View* batch, std::uint64_t first, std::size_t threads) {
    const auto room = plan_room(threads);
    if (first == 0) rows_ = guess_rows(batch, room);
    for (bool retry = false;; retry = true) {
        auto chunk = cut(batch, first, room);
        const auto packing = retry || chunk.rows > sample_rows ? room.packing : 0;
        const auto needed = lay_out(chunk, nullptr) + packing;
        Block block;
        if (needed > most_uncounted && needed <= room.share) {
            block = post_.shuffle().take_memory(needed);
        } else if (small_memory_.size() < needed) {
            small_memory_.resize(needed);
        }
        std::ignore = lay_out(chunk, block ? block.data() : small_memory_.data());

        sort(chunk);
        const auto bytes = measure(chunk);
        const auto pieces = chunk.pieces.size();
        const auto indexed =
            bytes + 12 * pieces + 72 * std::min<std::size_t>(post_.ranks(), pieces);
        rows_ = std::min(chunk.rows * room.target() / indexed, std::max(rows_, 4 * chunk.rows));

        if (bytes <= Post::most_staged) {
            stage(chunk, bytes);
        } else if (indexed <= room.pieces && packing == room.packing) {
            post_.place(
                chunk.entries, [&](auto plots) { write(chunk, plots); }, chunk.packing);
        } else if (chunk.rows == 1) {
            dictate_pieces(chunk);
        } else {
            continue;
        }
        return chunk.rows;
    }
}

Scatter::Room Scatter::plan_room(std::size_t threads) const {
    const bool remote = post_.shuffle().outbox().any_remote();
    const std::uint64_t share = post_.largest_parcel() / threads;
    const auto pieces =
        std::clamp<std::uint64_t>(remote ? share / 8 * 5 : share, Post::most_staged, most_bytes);
    return {.share = share,
            .pieces = pieces,
            .work = std::max<std::uint64_t>(remote ? share / 8 * 3 : share, most_uncounted),
            .packing = remote && pieces > Post::most_staged ? pieces : 0};
}

std::uint64_t Scatter::guess_rows(const View* batch, const Room& room) {
    if (batch->length <= sample_rows) return sample_rows;
    outputs_.assign(schema_.nodes, {});
    append(schema_, batch, {0, sample_rows}, outputs_.data());
    const auto copies = rule_.everywhere ? rule_.partitions : 1;
    return sample_rows * room.target() / copies / piece_bytes(schema_, outputs_.data());
}

Scatter::Chunk Scatter::cut(const View* batch, std::uint64_t first, const Room& room) const {
    const auto rest = batch->length - first;
    const auto wanted = std::clamp(rule_.partitions * piece_rows, fewest_rows, most_rows);
    Chunk chunk{batch, first, std::clamp<std::uint64_t>(rows_, 1, std::min(wanted, rest))};
    while (chunk.rows > 1 && lay_out(chunk, nullptr) > room.work)
        chunk.rows -= (chunk.rows + 7) / 8;
    // Equal chunks, rather than a short last one.
    const auto chunks = (rest + chunk.rows - 1) / chunk.rows;
    chunk.rows = (rest + chunks - 1) / chunks;
    return chunk;
}

unsigned Scatter::count_digits() const noexcept {
    return (static_cast<unsigned>(std::bit_width(post_.positions() - 1)) + widest_digit - 1) /
           widest_digit;
}

/// Divides the working memory, unless that is null. Gives its size, without the packing at its end.
std::size_t Scatter::lay_out(Chunk& chunk, std::byte* memory) const noexcept {
    std::size_t bytes = 0;
    const auto take = [&]<class T>(std::span<T>& part, std::size_t count) {
        if (memory) part = {reinterpret_cast<T*>(memory + bytes), count};
        bytes += (count * sizeof(T) + 63) / 64 * 64;
    };
    const auto sorted = rule_.everywhere ? 0 : chunk.rows;
    const auto pieces =
        rule_.everywhere ? rule_.partitions : std::min(rule_.partitions, chunk.rows);
    take(chunk.positions, rule_.everywhere ? pieces : sorted);
    take(chunk.order, sorted);
    take(chunk.spare, count_digits() > 1 ? sorted : 0);
    take(chunk.pieces, pieces);
    take(chunk.entries, pieces);
    take(chunk.chosen, pieces);
    take(chunk.extents, pieces * schema_.nodes);
    if (memory) chunk.packing = memory + bytes;
    return bytes;
}

/// Finds the pieces and their rows, by a stable radix sort.
void Scatter::sort(Chunk& chunk) {
    std::size_t pieces = 0;
    const auto add_piece = [&](std::uint32_t position, std::uint64_t first, std::uint64_t end) {
        chunk.entries[pieces] = {position, 0, 0};
        chunk.pieces[pieces++] = {static_cast<std::uint32_t>(first),
                                  static_cast<std::uint32_t>(end - first), 0, nullptr};
    };
    const auto positions = chunk.positions;
    if (rule_.everywhere) {
        std::iota(positions.begin(), positions.end(), 0U);
        post_.locate(positions);
        for (const auto position : positions) add_piece(position, 0, chunk.rows);
        return;
    }

    keys_.assign(chunk.batch, chunk.first, positions);
    post_.locate(positions);
    const auto rows = static_cast<std::uint32_t>(chunk.rows);
    const auto digits = count_digits();
    const auto width =
        (static_cast<unsigned>(std::bit_width(post_.positions() - 1)) + digits - 1) / digits;
    for (unsigned place = 0; place < digits; ++place) {
        const auto digit = [shift = place * width, mask = (1U << width) - 1](
                               std::uint32_t position) { return position >> shift & mask; };
        counts_.assign(std::size_t{1} << width, 0);
        auto* const next = counts_.data();
        for (const auto position : positions) ++next[digit(position)];
        std::exclusive_scan(counts_.begin(), counts_.end(), next, 0U);
        if (place > 0) std::swap(chunk.order, chunk.spare);
        Rows{0, rows, place > 0 ? chunk.spare.data() : nullptr}.each(
            [&, order = chunk.order](auto, auto row) {
                order[next[digit(positions[row])]++] = static_cast<std::uint32_t>(row);
            });
    }

    for (std::uint32_t first = 0, end = 0; first < rows; first = end) {
        const auto position = positions[chunk.order[first]];
        if (digits == 1) end = counts_[position];
        while (end < rows && positions[chunk.order[end]] == position) ++end;
        add_piece(position, first, end);
    }
    chunk.pieces = chunk.pieces.first(pieces);
    chunk.entries = chunk.entries.first(pieces);
}

/// Appends every column's rows to each of `pieces`. Calls `before` and `after` with a piece's
/// number, a column, and its Outputs.
template <class Before, class After>
void Scatter::pass(const Chunk& chunk, std::span<const std::uint32_t> pieces, bool writing,
                   Before before, After after) {
    const auto windows = std::max<std::uint64_t>(
        1, chunk.rows / std::max(window_rows, shortest_visit * chunk.pieces.size()));
    for (const auto& column : schema_.children) {
        const auto* const view = chunk.batch + column.at;
        const auto rounds = writing || column.form != Form::fixed ? windows : 1;
        for (auto rest = pieces; !rest.empty();) {
            const auto group = rest.first(std::min(rest.size(), 1 + most_outputs / column.nodes));
            rest = rest.subspan(group.size());
            outputs_.assign(group.size() * column.nodes, {});
            const auto each = [&](auto visit) {
                for (std::size_t index = 0; index < group.size(); ++index) {
                    visit(group[index], column, &outputs_[index * column.nodes]);
                }
            };
            each(before);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                each([&](std::size_t piece, const Type&, Output* out) {
                    const auto rows = chunk.rows_of(piece);
                    append(
                        column, view,
                        rows.part(rows.count * round / rounds, rows.count * (round + 1) / rounds),
                        out);
                });
            }
            each(after);
        }
    }
}

/// Gives the bytes of all pieces, or more than any room if one of them overflows its offsets.
std::uint64_t Scatter::measure(Chunk& chunk) {
    const auto all = chunk.chosen.first(chunk.pieces.size());
    std::iota(all.begin(), all.end(), 0U);
    pass(
        chunk, all, false, [](auto, const auto&, auto) {},
        [&](std::size_t piece, const Type& column, const Output* out) {
            chunk.pieces[piece].bytes += piece_bytes(column, out);
            auto* const extents = &chunk.extents[piece * schema_.nodes + column.at];
            for (std::size_t node = 0; node < column.nodes; ++node)
                extents[node] = out[node].extent;
            if (!column.children.empty() && !fits(column, out))
                chunk.pieces[piece].bytes += 2 * most_bytes;
        });
    std::uint64_t total = 0;
    for (const auto piece : all) {
        const auto bytes = heading_bytes + chunk.pieces[piece].bytes;
        chunk.entries[piece].size = static_cast<std::uint32_t>(bytes);
        total += bytes;
    }
    return total;
}

void Scatter::write(Chunk& chunk, std::span<const shuffle::Plot> plots) {
    std::size_t count = 0;
    for (auto [entries, target] : plots) {
        for (const auto& entry : entries) {
            const auto piece = static_cast<std::uint32_t>(&entry - chunk.entries.data());
            chunk.pieces[piece].next = start_table(chunk.pieces[piece].count, target);
            chunk.chosen[count++] = piece;
            target += entry.size;
        }
    }
    pass(
        chunk, chunk.chosen.first(count), true,
        [&](std::size_t piece, const Type& column, Output* out) {
            const auto* const extents = &chunk.extents[piece * schema_.nodes + column.at];
            for (std::size_t node = 0; node < column.nodes; ++node)
                out[node].extent = extents[node];
            chunk.pieces[piece].next = aim(column, out, chunk.pieces[piece].next);
        },
        [](auto, const auto&, auto) {});
}

void Scatter::stage(Chunk& chunk, std::uint64_t bytes) {
    staged_.resize(std::max(staged_.size(), bytes));
    const shuffle::Plot plot{chunk.entries, staged_.data()};
    write(chunk, {&plot, 1});
    const auto* next = staged_.data();
    for (const auto& entry : chunk.entries) {
        post_.insert(entry.position, {std::exchange(next, next + entry.size), entry.size});
    }
}

/// For one row that no parcel holds.
void Scatter::dictate_pieces(const Chunk& chunk) {
    const auto append_row = [&](Output* out) {
        append(schema_, chunk.batch, {chunk.first, 1}, out);
    };
    outputs_.assign(schema_.nodes, {});
    append_row(outputs_.data());
    if (!fits(schema_, outputs_.data())) {
        fail(ErrorCode::unsupported,
             "the values of one row overflow their offsets when written out; use a large_ type");
    }
    for (const auto& entry : chunk.entries) {
        post_.dictate(entry.position, piece_bytes(schema_, outputs_.data()), [&](const auto& emit) {
            dictate(schema_, outputs_.data(), append_row, emit);
        });
    }
}

}  // namespace faro::table
