// Keeping a table on the rank that has it, until the ranks have planned its partitions.
#pragma once

#include "collectives/table/planned/batch_sizer.hpp"
#include "collectives/table/planned/key_encoder.hpp"
#include "collectives/table/state.hpp"

#include <deque>

namespace faro::table {

/// One rank's rows of a table, which can be read several times though their streams cannot.
///
/// The caller's batches are kept as they are, while they take at most a quarter of the memory
/// limit. Later rows are copied into the rank's own partition of a shuffle, which spills. That
/// shuffle also settles the schema, and carries any rank's error to the others.
class BufferedTable {
public:
    /// Collective. `options.by` has the keys, and `options` must outlive this. See Partitioning for
    /// `description`. `account` is null, or that of an earlier shuffle of the same call.
    BufferedTable(Communicator& comm, const detail::ShuffleParameters& options,
                  std::string description, std::shared_ptr<Account> account = {});

    /// Collective. Reads every stream that `next` gives.
    void fill(const NextStream& next);

    [[nodiscard]] const Producer& producer() const noexcept { return buffer_->producer(); }
    [[nodiscard]] Communicator& comm() const noexcept { return comm_; }
    [[noreturn]] void refuse(const std::string& reason) const { buffer_->refuse(reason); }

    // The rest needs fill() first.

    /// The settled schema of all ranks.
    [[nodiscard]] const Type& schema() const noexcept { return buffer_->schema(); }
    [[nodiscard]] KeyType key_type(const std::string& name) const;
    /// Of all ranks together.
    [[nodiscard]] const Size& total() const noexcept { return total_; }
    /// About the size of so many rows.
    [[nodiscard]] std::uint64_t bytes_of(std::uint64_t rows) const noexcept {
        return rows == 0 ? 0 : rows * std::max<std::uint64_t>(total_.bytes / total_.rows, 1);
    }
    [[nodiscard]] std::uint64_t local_rows() const noexcept { return local_.rows; }
    /// The number of this rank's first row, if the rows of all ranks are numbered in rank order.
    [[nodiscard]] std::uint64_t first_row() const noexcept { return first_row_; }

    /// Calls `visit` with each of this rank's batches that has rows, in order.
    void scan(const Comparison& comparison,
              const std::function<void(const KeyEncoder&, const View* batch)>& visit);

    /// Collective, and only once. Shuffles the rows, and returns that shuffle, finished. `route`
    /// gives the PartitionFn for a stream with rows, or an empty one to use `rule.by`.
    [[nodiscard]] std::shared_ptr<TableShuffleState> send(
        Partitioning rule, const std::function<PartitionFn(const Type& schema)>& route);

private:
    struct HeldBatch {
        std::unique_ptr<Batch> batch;
        Block counted;
    };
    struct HeldStream {
        Type schema;
        std::deque<HeldBatch> batches{};
    };

    void read(SendContext& context, ArrowArrayStream& stream);
    [[nodiscard]] bool can_hold(const Type& schema, const Type* fixed) const;

    Communicator& comm_;
    const detail::ShuffleParameters& options_;
    std::shared_ptr<TableShuffleState> buffer_;
    BatchSizer sizer_;
    std::deque<HeldStream> held_;
    /// Once one batch was copied, all later ones are, so that the rows keep their order.
    bool copying_ = false;
    Size local_;
    Size total_;
    std::uint64_t first_row_ = 0;
};

}  // namespace faro::table
