// Copying an array of any type between host memory and GPU memory.
#pragma once

#include "lib/arrow/type.hpp"

#include <functional>
#include <memory>

namespace faro::arrow {

struct ArrayCopier {
    /// Memory for a buffer of the copy.
    std::function<std::shared_ptr<std::byte>(std::size_t)> allocate;
    /// Between any two kinds of memory. It returns when the bytes are there.
    std::function<void(void* to, const void* from, std::size_t bytes)> copy;
};

/// Copies each buffer from its start to the array's last row. Throws Malformed.
void copy_array(const Type& type, const ArrowArray* from, const ArrayCopier& copier,
                ArrowArray* out);

}  // namespace faro::arrow
