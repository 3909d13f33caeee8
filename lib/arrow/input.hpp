// Reading the caller's ArrowArrayStream.
#pragma once

#include "lib/arrow/pandas.hpp"
#include "lib/arrow/view.hpp"

#include <deque>

namespace faro::arrow {

/// One batch of a stream. It may outlive the stream.
struct Batch {
    Owned<ArrowArray> array{};
    /// A view of `array` that has the columns of Input::schema().
    ArrowArray table{};
    std::vector<ArrowArray*> columns{};
    /// One for each node of the stream's schema.
    std::vector<View> views{};
    /// The column of a RangeIndex.
    std::vector<std::uint64_t> range_values{};
    std::array<const void*, 2> range_buffers{};
    ArrowArray range{};

    /// Fills `views` from `table`, which must be in host memory.
    void make_views(const Type& schema);
    [[nodiscard]] std::uint64_t rows() const noexcept { return views[0].length; }
};

/// A reader that gives a stream's batches as views, on one thread. Named levels of a pandas index
/// become columns, and unnamed levels are left out.
class Input {
public:
    /// `stream` must outlive this. Where the schema depends on the number of rows, this reads
    /// ahead, and calls `on_batch` after each batch.
    Input(ArrowArrayStream& stream, int rank, const std::function<void()>& on_batch);

    [[nodiscard]] const Type& schema() const noexcept { return schema_; }

    /// The next batch, or null at the end.
    [[nodiscard]] std::unique_ptr<Batch> next();
    /// The same for buffers that the host may be unable to read.
    [[nodiscard]] std::unique_ptr<Batch> next_without_views();

private:
    [[nodiscard]] std::uint64_t count_rows(std::uint64_t most,
                                           const std::function<void()>& on_batch);
    void read(Owned<ArrowArray>& array);
    void fill_range(const RangeIndex& range, Batch& batch) const;
    void check(int status);

    ArrowArrayStream& stream_;
    Type schema_;
    /// How many columns the stream has.
    std::size_t width_ = 0;
    PandasImport pandas_;
    /// The batches that were read ahead.
    std::deque<Owned<ArrowArray>> ahead_;
    bool ended_ = false;
    std::uint64_t rows_read_ = 0;
    std::uint64_t rows_given_ = 0;
};

}  // namespace faro::arrow
