// The kernels that make one batch of several pieces. They run wherever Thrust's policy says.
#pragma once

#include "collectives/table/gpu/kernel_parts.hpp"
#include "lib/arrow/node_header.hpp"

#include <cuda/std/atomic>
#include <cuda/std/bit>

namespace faro::table::gpu {

/// Reads an aligned piece, with the checks of arrow::parse().
struct ParsePiece {
    Piece* pieces;
    std::uint32_t count;
    Column* parts;
    std::uint32_t column_count;

    /// The unread bytes of a piece.
    struct Cursor {
        const std::byte* next;
        std::uint64_t left;
        bool sound = true;

        FARO_HOST_DEVICE const std::byte* take(std::uint64_t bytes) {
            sound = sound && arrow::padded(bytes) <= left;
            if (!sound) return nullptr;
            left -= arrow::padded(bytes);
            next += arrow::padded(bytes);
            return next - arrow::padded(bytes);
        }
        FARO_HOST_DEVICE arrow::Extent take_extent() {
            const auto* const at = take(sizeof(arrow::NodeHeader));
            if (!sound) return {};
            const arrow::NodeHeader header{number_at(at, 8, 0), number_at(at, 8, 1)};
            sound = !header.has(arrow::NodeHeader::packed) && header.rows <= UINT32_MAX;
            return header.extent();
        }
    };

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        auto& piece = pieces[index];
        if (piece.data == nullptr) return;
        Cursor cursor{piece.data, piece.bytes};
        const auto table = cursor.take_extent();
        cursor.sound = cursor.sound && !table.nullable;
        for (std::uint64_t number = 0; cursor.sound && number < column_count; ++number)
            take_column(cursor, table.rows, parts[number * count + index]);
        piece.rows = cursor.sound && cursor.left == 0 ? table.rows : 0;
        piece.type_number = table.detail;
    }

    FARO_HOST_DEVICE static void take_column(Cursor& cursor, std::uint64_t rows, Column& part) {
        const auto extent = cursor.take_extent();
        cursor.sound = cursor.sound && extent.rows == rows;
        if (extent.nullable) part.validity = cursor.take((rows + 7) / 8);
        if (part.layout == Layout::boolean) part.first = cursor.take((rows + 7) / 8);
        if (part.layout == Layout::fixed) part.first = cursor.take(rows * part.width);
        if (part.layout != Layout::binary) return;
        part.first = cursor.take((rows + 1) * part.width);
        part.second = cursor.take(extent.detail);
        part.string_bytes = extent.detail;
        cursor.sound = cursor.sound && number_at(part.first, part.width, rows) <= extent.detail;
    }
};

template <class Policy>
void parse(const Policy& policy, Piece* pieces, std::uint32_t count, Column* parts,
           std::uint32_t column_count) {
    for_each_index(policy, count, ParsePiece{pieces, count, parts, column_count});
}

/// The part that has row or byte `at`, where each of `starts` counts `scale` of them.
FARO_HOST_DEVICE inline std::uint32_t part_with(const Concatenation& job,
                                                const std::uint64_t* starts, std::uint64_t scale,
                                                std::uint64_t at) {
    return first_where(job.count,
                       [&](std::uint32_t part) { return starts[part + 1] * scale > at; });
}

/// Writes `step` bytes of fixed-width values, or of strings.
struct ConcatenateBytes {
    static constexpr std::uint32_t step = 16;

    Concatenation job;
    std::uint64_t total;

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        const bool strings = job.layout == Layout::binary;
        const auto* const starts = strings ? job.string_starts : job.row_starts;
        const std::uint64_t scale = strings ? 1 : job.width;
        auto* const target = strings ? job.target.second : job.target.first;
        auto at = index * step;
        const auto end = at + step < total ? at + step : total;
        for (auto part = part_with(job, starts, scale, at); at < end; ++part) {
            const auto stop = starts[part + 1] * scale < end ? starts[part + 1] * scale : end;
            const auto* const from = strings ? job.parts[part].second : job.parts[part].first;
            copy_value(target + at, from + (at - starts[part] * scale),
                       static_cast<std::uint32_t>(stop - at));
            at = stop;
        }
    }
};

/// Writes a byte of the validity, or of booleans.
struct ConcatenateBits {
    Concatenation job;
    bool validity;

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        unsigned byte = 0;
        auto part = part_with(job, job.row_starts, 1, 8 * index);
        for (auto row = 8 * index; row < 8 * index + 8 && row < job.rows; ++row) {
            while (row >= job.row_starts[part + 1]) ++part;
            const auto* const bits = validity ? job.parts[part].validity : job.parts[part].first;
            byte |= (bits == nullptr ? 1U : bit_at(bits, row - job.row_starts[part])) << row % 8;
        }
        (validity ? job.target.validity : job.target.first)[index] = static_cast<std::byte>(byte);
    }
};

struct ConcatenateOffsets {
    Concatenation job;

    FARO_HOST_DEVICE void operator()(std::uint64_t row) const {
        auto offset = job.string_bytes;
        if (row < job.rows) {
            const auto part = part_with(job, job.row_starts, 1, row);
            offset = job.string_starts[part] +
                     number_at(job.parts[part].first, job.width, row - job.row_starts[part]);
        }
        put_offset(job.target.first, job.width, row, offset);
    }
};

template <class Policy>
void concatenate(const Policy& policy, const Concatenation& job) {
    const auto bit_bytes = (job.rows + 7) / 8;
    if (job.target.validity != nullptr)
        for_each_index(policy, bit_bytes, ConcatenateBits{job, true});
    if (job.layout == Layout::boolean)
        return for_each_index(policy, bit_bytes, ConcatenateBits{job, false});
    if (job.layout == Layout::binary) for_each_index(policy, job.rows + 1, ConcatenateOffsets{job});
    const auto bytes = job.layout == Layout::binary ? job.string_bytes : job.rows * job.width;
    for_each_index(policy, (bytes + ConcatenateBytes::step - 1) / ConcatenateBytes::step,
                   ConcatenateBytes{job, bytes});
}

/// Each thread counts many bytes, so that few additions meet at the total.
struct CountBits {
    static constexpr std::uint64_t bytes_per_thread = 128;

    const std::byte* bits;
    std::uint64_t first;
    std::uint64_t end;
    std::uint64_t threads;
    std::uint64_t* total;

    FARO_HOST_DEVICE void operator()(std::uint64_t thread) const {
        std::uint64_t count = 0;
        for (auto index = first / 8 + thread; 8 * index < end; index += threads) {
            auto byte = static_cast<unsigned>(bits[index]);
            if (8 * index + 8 > end) byte &= (1U << end % 8) - 1;
            if (8 * index < first) byte >>= first % 8;
            count += cuda::std::popcount(byte);
        }
        cuda::std::atomic_ref<std::uint64_t>(*total).fetch_add(count,
                                                               cuda::std::memory_order_relaxed);
    }
};

template <class Policy>
void count_bits(const Policy& policy, const std::byte* bits, std::uint64_t first,
                std::uint64_t count, std::uint64_t* total) {
    const auto threads = count / 8 / CountBits::bytes_per_thread + 1;
    for_each_index(policy, threads, CountBits{bits, first, first + count, threads, total});
}

}  // namespace faro::table::gpu
