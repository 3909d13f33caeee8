// How the elements of an MPI datatype turn into the bytes that travel.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace faro::dropin {

struct Datatype {
    /// Throws for MPI_DATATYPE_NULL.
    [[nodiscard]] static Datatype of(MPI_Datatype handle);

    /// The place `offset` bytes into a buffer. The buffer may be MPI_BOTTOM, a null pointer, on
    /// which only integer arithmetic is defined.
    [[nodiscard]] static std::byte* address(const void* buffer, std::int64_t offset) noexcept {
        return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(buffer) + offset);
    }

    /// `bytes` holds a whole number of elements.
    void pack(const void* elements, std::span<std::byte> bytes) const;
    void unpack(std::span<const std::byte> bytes, void* elements) const;

    MPI_Datatype handle = MPI_DATATYPE_NULL;
    /// Bytes of data in one element.
    std::int64_t size = 0;
    /// From one element to the next.
    std::int64_t extent = 0;
    /// From an element's address to its lowest byte.
    std::int64_t first_byte = 0;
    /// Whether an array of elements lies in memory just as it travels.
    bool contiguous = false;
    /// Only these handles keep their meaning: a freed type's is given to the next one.
    bool predefined = false;
};

}  // namespace faro::dropin
