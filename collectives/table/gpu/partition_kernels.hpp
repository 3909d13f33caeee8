// The kernels that cut a batch into pieces. They run wherever Thrust's execution policy says.
#pragma once

#include "collectives/table/gpu/kernel_parts.hpp"

#include <thrust/iterator/transform_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>

namespace faro::table::gpu {

struct StringAt {
    const std::byte* data;
    std::uint64_t size;
};

/// A null is empty, and so is a string that lies outside the column.
FARO_HOST_DEVICE inline StringAt string_at(const Chunk& chunk, const Column& column,
                                           std::uint64_t slot) {
    if (!is_valid(column, slot)) return {nullptr, 0};
    if (column.layout == Layout::fixed) return {column.first + slot * column.width, column.width};
    const auto begin = number_at(column.first, column.width, slot);
    const auto end = number_at(column.first, column.width, slot + 1);
    if (begin <= end && end <= column.string_bytes) return {column.second + begin, end - begin};
    *chunk.fault = 1;
    return {nullptr, 0};
}

/// An integer of up to 8 bytes, with its sign extended.
FARO_HOST_DEVICE inline std::uint64_t integer_at(const Key& key, std::uint64_t slot) {
    const auto spare = 64 - 8 * key.column.width;
    const auto bits = number_at(key.column.first, key.column.width, slot);
    return key.is_signed ? static_cast<std::int64_t>(bits << spare) >> spare : bits;
}

/// The same number as KeyHasher finds for this value.
FARO_HOST_DEVICE inline std::uint64_t value_at(const Chunk& chunk, const Key& key,
                                               std::uint64_t slot) {
    const auto& column = key.column;
    if (!is_valid(column, slot)) return hash::null_value;
    if (column.layout == Layout::boolean) return bit_at(column.first, slot);
    if (key.kind == Key::Kind::bytes) {
        const auto text = string_at(chunk, column, slot);
        return hash::of_bytes(text.data, text.size);
    }
    if (key.kind == Key::Kind::real) {
        const auto bits = number_at(column.first, column.width, slot);
        if (column.width == 2) return hash::real_residue(static_cast<std::uint16_t>(bits));
        if (column.width == 4) return hash::real_residue(static_cast<std::uint32_t>(bits));
        return hash::real_residue(bits);
    }
    const auto value =
        column.width > 8
            ? hash::wide_residue(column.first + slot * column.width, column.width, key.is_signed)
        : key.is_signed ? hash::residue(static_cast<std::int64_t>(integer_at(key, slot)))
                        : hash::residue(integer_at(key, slot));
    return key.unit == 1 ? value : hash::times(value, key.unit);
}

FARO_HOST_DEVICE inline std::uint32_t partition_at(const Chunk& chunk, std::uint64_t place) {
    return static_cast<std::uint32_t>(
        number_at(chunk.partition_of, chunk.partitions <= Chunk::most_narrow ? 1 : 2, place));
}

template <class Number>
struct AssignRow {
    Chunk chunk;
    const Key* keys;
    std::uint32_t key_count;

    FARO_HOST_DEVICE void operator()(std::uint64_t row) const {
        reinterpret_cast<Number*>(chunk.partition_of)[row] = static_cast<Number>(partition(row));
        chunk.order[row] = static_cast<std::uint32_t>(row);
    }

    [[nodiscard]] FARO_HOST_DEVICE std::uint64_t partition(std::uint64_t row) const {
        auto sum = hash::start;
        for (const auto* key = keys; key != keys + key_count; ++key) {
            const auto slot = key->column.offset + chunk.first + row;
            if (key->kind != Key::Kind::partition) {
                sum = hash::mix(sum, value_at(chunk, *key, slot));
            } else if (is_valid(key->column, slot) && integer_at(*key, slot) < chunk.partitions) {
                return integer_at(*key, slot);
            } else {
                *chunk.fault = 1;
            }
        }
        return hash::partition_of(sum, chunk.partitions);
    }
};

struct ResetFault {
    Chunk chunk;
    FARO_HOST_DEVICE void operator()(std::uint64_t /*only*/) const { *chunk.fault = 0; }
};

struct FindStart {
    Chunk chunk;
    FARO_HOST_DEVICE void operator()(std::uint64_t partition) const {
        chunk.starts[partition] = first_where(chunk.rows, [&](std::uint32_t place) {
            return partition_at(chunk, place) >= partition;
        });
    }
};

/// Thrust's radix sort takes a pass for each byte of the key, so the key is as narrow as can be.
template <class Number, class Policy>
void sort_as(const Policy& policy, const Chunk& chunk, const Key* keys, std::uint32_t key_count) {
    for_each_index(policy, chunk.rows, AssignRow<Number>{chunk, keys, key_count});
    auto* const numbers = reinterpret_cast<Number*>(chunk.partition_of);
    if (chunk.partitions > 1)
        thrust::stable_sort_by_key(policy, numbers, numbers + chunk.rows, chunk.order);
}

template <class Policy>
void sort(const Policy& policy, const Chunk& chunk, const Key* keys, std::uint32_t key_count) {
    for_each_index(policy, 1, ResetFault{chunk});
    if (chunk.partitions <= Chunk::most_narrow) {
        sort_as<std::uint8_t>(policy, chunk, keys, key_count);
    } else {
        sort_as<std::uint16_t>(policy, chunk, keys, key_count);
    }
    for_each_index(policy, chunk.partitions + 1, FindStart{chunk});
}

struct StringSize {
    Chunk chunk;
    Column column;
    FARO_HOST_DEVICE std::uint64_t operator()(std::uint64_t place) const {
        if (place == chunk.rows) return 0;
        return string_at(chunk, column, column.offset + chunk.first + chunk.order[place]).size;
    }
};

struct SumBeforePartition {
    Chunk chunk;
    StringSums sums;
    FARO_HOST_DEVICE void operator()(std::uint64_t partition) const {
        sums.by_partition[partition] = sums.by_row[chunk.starts[partition]];
    }
};

template <class Policy>
void sum_strings(const Policy& policy, const Chunk& chunk, const Column& column,
                 const StringSums& sums) {
    const auto sizes = thrust::make_transform_iterator(thrust::counting_iterator<std::uint64_t>(0),
                                                       StringSize{chunk, column});
    thrust::exclusive_scan(policy, sizes, sizes + chunk.rows + 1, sums.by_row, std::uint64_t{0});
    for_each_index(policy, chunk.partitions + 1, SumBeforePartition{chunk, sums});
}

struct WriteStore {
    const Store* stores;
    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        auto* const words = reinterpret_cast<std::uint64_t*>(stores[index].at);
        words[0] = stores[index].low;
        words[1] = stores[index].high;
    }
};

template <class Policy>
void store(const Policy& policy, const Store* stores, std::size_t count) {
    for_each_index(policy, count, WriteStore{stores});
}

/// The order in which the sorted rows are gathered. Taking a tile from each piece in turn makes the
/// threads that run together read neighbouring rows, so each cache line is fetched once.
struct Tiling {
    static constexpr std::uint32_t tile = 128;

    explicit Tiling(const Gather& job) {
        const auto tiles = (job.chunk.rows + tile - 1) / tile;
        stripes = job.pieces < tiles ? job.pieces : tiles;
        tiles_per_stripe = (tiles + stripes - 1) / stripes;
    }
    /// Some lie beyond the last row.
    [[nodiscard]] std::uint64_t places() const {
        return std::uint64_t{stripes} * tiles_per_stripe * tile;
    }
    [[nodiscard]] FARO_HOST_DEVICE std::uint32_t place(std::uint32_t index) const {
        const auto number = index / tile;
        return (number % stripes * tiles_per_stripe + number / stripes) * tile + index % tile;
    }

    std::uint32_t stripes;
    std::uint32_t tiles_per_stripe;
};

struct GatherRow {
    /// One thread copies this many columns. More would not fit the cache with all threads' rows.
    static constexpr std::uint32_t most_columns = 8;

    Gather job;
    Tiling tiling;
    std::uint32_t first_column;
    std::uint32_t end_column;

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        const auto& chunk = job.chunk;
        const auto place = tiling.place(static_cast<std::uint32_t>(index));
        if (place >= chunk.rows) return;
        const auto row = chunk.first + chunk.order[place];
        const auto partition = partition_at(chunk, place);
        const auto start = chunk.starts[partition];
        const auto left = chunk.starts[partition + 1] - place;
        const auto nth = place - start;
        for (auto number = first_column; number < end_column; ++number) {
            const auto column = job.columns[number];
            const auto target = job.targets[std::uint64_t{partition} * job.column_count + number];
            if (column.layout == Layout::fixed) {
                copy_value(target.first + nth * column.width,
                           column.first + (column.offset + row) * column.width, column.width);
            } else if (column.layout == Layout::binary) {
                const auto* const sums = job.sums[number].by_row;
                if (nth == 0) put_offset(target.first, column.width, 0, 0);
                put_offset(target.first, column.width, nth + 1, sums[place + 1] - sums[start]);
            }
            if (nth % 8 != 0) continue;
            const auto count = static_cast<unsigned>(left < 8 ? left : 8);
            if (column.layout == Layout::boolean)
                target.first[nth / 8] = bits(column.first, column.offset, place, count);
            if (column.validity != nullptr)
                target.validity[nth / 8] = bits(column.validity, column.offset, place, count);
        }
    }

    [[nodiscard]] FARO_HOST_DEVICE std::byte bits(const std::byte* from, std::uint64_t offset,
                                                  std::uint32_t place, unsigned count) const {
        unsigned byte = 0;
        for (unsigned bit = 0; bit < 8; ++bit) {
            if (bit < count)
                byte |= bit_at(from, offset + job.chunk.first + job.chunk.order[place + bit])
                        << bit;
        }
        return static_cast<std::byte>(byte);
    }
};

template <class Policy>
void gather(const Policy& policy, const Gather& job) {
    const Tiling tiling(job);
    for (std::uint32_t first = 0; first < job.column_count; first += GatherRow::most_columns) {
        const auto end = first + GatherRow::most_columns;
        for_each_index(
            policy, tiling.places(),
            GatherRow{job, tiling, first, end < job.column_count ? end : job.column_count});
    }
}

/// One string column of a chunk. Several threads, the lanes, copy a string's bytes in turn.
struct StringColumn {
    /// The lanes of a row copy this much of its string. The rest of a longer one is spread over
    /// other threads, so that one long string does not hold up the chunk.
    static constexpr std::uint64_t head_bytes = 256;

    Gather job;
    std::uint32_t number;

    [[nodiscard]] FARO_HOST_DEVICE const std::uint64_t* sums() const {
        return job.sums[number].by_row;
    }

    /// Copies every `lanes`th byte of a string, from `begin` up to `end` or the string's end.
    FARO_HOST_DEVICE void copy(std::uint32_t place, std::uint64_t begin, std::uint64_t end,
                               std::uint64_t lanes) const {
        const auto& chunk = job.chunk;
        const auto size = sums()[place + 1] - sums()[place];
        if (size < end) end = size;
        if (begin >= end) return;
        const auto& column = job.columns[number];
        const auto slot = column.offset + chunk.first + chunk.order[place];
        const auto* const __restrict__ from =
            column.second + number_at(column.first, column.width, slot);
        const auto partition = partition_at(chunk, place);
        auto* const __restrict__ to =
            job.targets[std::uint64_t{partition} * job.column_count + number].second +
            (sums()[place] - sums()[chunk.starts[partition]]);
        for (auto at = begin; at < end; at += lanes) to[at] = from[at];
    }
};

struct GatherStringHeads {
    StringColumn column;
    Tiling tiling;
    unsigned lane_bits;

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        const auto place = tiling.place(static_cast<std::uint32_t>(index >> lane_bits));
        const auto lanes = std::uint64_t{1} << lane_bits;
        if (place < column.job.chunk.rows)
            column.copy(place, index & (lanes - 1), StringColumn::head_bytes, lanes);
    }
};

/// Takes the chunk's bytes in spans of a head's size. So only the string in which a span starts can
/// have bytes beyond its head there.
struct GatherStringTails {
    static constexpr std::uint64_t lanes = 16;

    StringColumn column;

    FARO_HOST_DEVICE void operator()(std::uint64_t index) const {
        constexpr auto span = StringColumn::head_bytes;
        const auto* const sums = column.sums();
        const auto start = index / lanes * span;
        const auto place = first_where(column.job.chunk.rows,
                                       [&](std::uint32_t row) { return sums[row + 1] > start; });
        const auto within = start - sums[place];
        column.copy(place, (within < span ? span : within) + index % lanes, within + span, lanes);
    }
};

template <class Policy>
void gather_strings(const Policy& policy, const Gather& job, std::uint32_t column,
                    std::uint64_t bytes) {
    constexpr std::uint64_t bytes_per_lane = 8;
    constexpr auto head = StringColumn::head_bytes;
    const Tiling tiling(job);
    unsigned lane_bits = 0;
    while (bytes_per_lane << lane_bits < std::min(bytes / job.chunk.rows, head)) ++lane_bits;
    for_each_index(policy, tiling.places() << lane_bits,
                   GatherStringHeads{{job, column}, tiling, lane_bits});
    for_each_index(policy, (bytes + head - 1) / head * GatherStringTails::lanes,
                   GatherStringTails{{job, column}});
}

}  // namespace faro::table::gpu
