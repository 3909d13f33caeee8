// Reading the caller's ArrowArrayStream.
#pragma once

#include "collectives/table/view.hpp"

namespace faro::table {

/// Gives a stream's batches as views, with no pandas index. One thread's.
class Input {
public:
    /// `stream` must outlive this.
    Input(ArrowArrayStream& stream, int rank);

    [[nodiscard]] const Type& schema() const noexcept { return schema_; }

    /// The next batch, or null at the end. Unless `keep`, the last one is released first.
    [[nodiscard]] View* next(bool keep);

    /// The batch before that, if it was kept.
    [[nodiscard]] const View* kept() const noexcept {
        return batches_[1 - current_].array.release ? batches_[1 - current_].views.data() : nullptr;
    }

private:
    struct Batch {
        Owned<ArrowArray> array;
        std::vector<View> views;
    };

    void check(int status);

    ArrowArrayStream& stream_;
    Type schema_;
    /// How many columns the stream has, and which of them are in `schema_`.
    std::size_t width_ = 0;
    std::vector<std::size_t> columns_;
    std::array<Batch, 2> batches_;
    std::size_t current_ = 0;
};

}  // namespace faro::table
