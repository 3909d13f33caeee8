// Estimating the size of a caller's batches without reading their values.
#pragma once

#include "lib/arrow/view.hpp"

#include <unordered_set>

namespace faro::table {

/// The sizes of a series of batches, which may share buffers.
class BatchSizer {
public:
    struct Bytes {
        /// About what the rows would take on their own.
        std::uint64_t used = 0;
        /// About what the batch keeps alive beside the batches before it. The rest of an array
        /// that was sliced is not visible, and so not counted.
        std::uint64_t kept = 0;
    };

    /// `kept` is right only while the earlier batches are alive. Throws Malformed.
    [[nodiscard]] Bytes measure(const arrow::Type& schema, const arrow::View* batch);

    /// Call this when a batch was released.
    void forget_buffers() noexcept { seen_.clear(); }

private:
    [[nodiscard]] std::uint64_t shared_bytes(const arrow::Type& type, const arrow::View* view);

    std::unordered_set<const void*> seen_;
};

}  // namespace faro::table
