// Where a Budget gets its memory.
#pragma once

#include <cstddef>
#include <memory>

namespace faro {

/// A heap of host or GPU memory. Any thread may call.
class PageSource {
public:
    virtual ~PageSource() = default;

    /// A block of unspecified contents, which keeps the heap alive.
    [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;

    /// Like allocate(), for a block that will be filled soon.
    [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_to_fill(std::size_t bytes) {
        return allocate(bytes);
    }

    /// Returns once the system has as much of the freed blocks' memory as it can get.
    virtual void trim() = 0;
};

}  // namespace faro
