// Dealing out a fuzzer's input.
#pragma once

#include "lib/base/wire.hpp"

#include <algorithm>
#include <cstdlib>

namespace faro::fuzz {

class Input {
public:
    Input(const std::uint8_t* data, std::size_t size)
        : rest_(std::as_bytes(std::span(data, size))) {}

    [[nodiscard]] bool empty() const { return rest_.empty(); }

    /// Fewer at the end.
    ByteView take(std::size_t count) {
        const auto bytes = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(bytes.size());
        return bytes;
    }

    std::size_t choice() { return empty() ? 0 : std::to_integer<std::size_t>(take(1)[0]); }

private:
    ByteView rest_;
};

inline void require(bool condition) {
    if (!condition) std::abort();
}

}  // namespace faro::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
