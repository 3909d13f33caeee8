#include "perf/payload.hpp"

#include <cstring>

namespace faro::perf {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

/// Odd in each byte, so that adding it changes them all.
constexpr std::uint64_t stride = 0x9d37'79b9'7f4b'7d15;

std::byte byte_at(std::size_t index, std::uint64_t seed) {
    return static_cast<std::byte>((seed + index / word_size * stride) >> (index % word_size * 8));
}

}  // namespace

std::uint64_t seed_of(std::uint64_t from, std::uint64_t to, std::uint64_t round) {
    return ((from * stride + to) * stride + round) * stride;
}

void fill(std::span<std::byte> block, std::uint64_t seed) {
    std::size_t at = 0;
    for (auto word = seed; at + word_size <= block.size(); at += word_size, word += stride) {
        std::memcpy(&block[at], &word, word_size);
    }
    for (; at < block.size(); ++at) block[at] = byte_at(at, seed);
}

std::size_t count_wrong(std::span<const std::byte> block, std::uint64_t seed) {
    std::size_t at = 0;
    std::uint64_t difference = 0;
    for (auto word = seed; at + word_size <= block.size(); at += word_size, word += stride) {
        std::uint64_t found = 0;
        std::memcpy(&found, &block[at], word_size);
        difference |= found ^ word;
    }
    if (difference != 0) at = 0;
    std::size_t wrong = 0;
    for (; at < block.size(); ++at) wrong += block[at] != byte_at(at, seed) ? 1 : 0;
    return wrong;
}

}  // namespace faro::perf
