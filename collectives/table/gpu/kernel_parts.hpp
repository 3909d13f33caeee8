// What the kernels share: reading and writing Arrow's buffers, one value for each thread.
#pragma once

#include "collectives/table/gpu/kernels.hpp"
#include "collectives/table/key_hash.hpp"

#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

namespace faro::table::gpu {

/// Calls `body` with each index below `count`, in any order.
template <class Policy, class Body>
void for_each_index(const Policy& policy, std::uint64_t count, const Body& body) {
    if (count > 0)
        thrust::for_each_n(policy, thrust::counting_iterator<std::uint64_t>(0), count, body);
}

FARO_HOST_DEVICE inline std::uint64_t address_of(const void* memory) {
    return reinterpret_cast<std::uintptr_t>(memory);
}

/// A GPU reads an unaligned value a byte at a time, so the aligned case has its own code.
template <class T>
FARO_HOST_DEVICE T item_at(const std::byte* items, std::uint64_t index) {
    if (address_of(items) % sizeof(T) == 0) return reinterpret_cast<const T*>(items)[index];
    // With memcpy here, nvcc merges the two cases into the slow one.
    std::uint64_t value = 0;
    for (unsigned byte = 0; byte < sizeof(T); ++byte)
        value |= static_cast<std::uint64_t>(items[index * sizeof(T) + byte]) << 8 * byte;
    return static_cast<T>(value);
}

/// An unsigned number of 1, 2, 4 or 8 bytes.
FARO_HOST_DEVICE inline std::uint64_t number_at(const std::byte* items, std::uint32_t width,
                                                std::uint64_t index) {
    switch (width) {
        case 1: return item_at<std::uint8_t>(items, index);
        case 2: return item_at<std::uint16_t>(items, index);
        case 4: return item_at<std::uint32_t>(items, index);
        default: return item_at<std::uint64_t>(items, index);
    }
}

FARO_HOST_DEVICE inline void put_offset(std::byte* offsets, std::uint32_t width,
                                        std::uint64_t index, std::uint64_t value) {
    if (width == sizeof(std::uint32_t)) {
        reinterpret_cast<std::uint32_t*>(offsets)[index] = static_cast<std::uint32_t>(value);
    } else {
        reinterpret_cast<std::uint64_t*>(offsets)[index] = value;
    }
}

FARO_HOST_DEVICE inline unsigned bit_at(const std::byte* bits, std::uint64_t slot) {
    return static_cast<unsigned>(bits[slot / 8]) >> slot % 8 & 1U;
}

FARO_HOST_DEVICE inline bool is_valid(const Column& column, std::uint64_t slot) {
    return column.layout != Layout::null &&
           (column.validity == nullptr || bit_at(column.validity, slot) != 0);
}

template <class Unit>
FARO_HOST_DEVICE void copy_units(std::byte* to, const std::byte* from, std::uint32_t bytes) {
    // Most values are one unit, and unrolling would halve the threads that fit on the GPU.
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (std::uint32_t unit = 0; unit < bytes / sizeof(Unit); ++unit)
        reinterpret_cast<Unit*>(to)[unit] = reinterpret_cast<const Unit*>(from)[unit];
}

/// Copies a few bytes, in the widest units that their alignment allows.
FARO_HOST_DEVICE inline void copy_value(std::byte* to, const std::byte* from, std::uint32_t bytes) {
    const auto all = address_of(to) | address_of(from) | bytes;
    if (all % 8 == 0) return copy_units<std::uint64_t>(to, from, bytes);
    if (all % 4 == 0) return copy_units<std::uint32_t>(to, from, bytes);
    if (all % 2 == 0) return copy_units<std::uint16_t>(to, from, bytes);
    copy_units<std::uint8_t>(to, from, bytes);
}

/// The first index below `count` for which `reached` holds, or `count`. It holds for all later
/// ones.
template <class Reached>
FARO_HOST_DEVICE std::uint32_t first_where(std::uint32_t count, const Reached& reached) {
    std::uint32_t low = 0;
    for (auto high = count; low < high;) {
        const auto middle = low + (high - low) / 2;
        if (reached(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

}  // namespace faro::table::gpu
