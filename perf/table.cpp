// The table benchmark. The time runs from constructing a TableShuffle until finish() has returned
// and the GPU, if there is one, is idle.
#include "perf/table_check.hpp"
#include "perf/workload.hpp"

#include <optional>

namespace faro::perf {
namespace {

/// Reading every row takes far longer than a shuffle on a GPU. So above this size only the last
/// round's rows are read, and the other rounds' are counted.
constexpr std::size_t largest_read_in_every_round = 16 * MiB;

Volume table_volume(const Plan& plan, std::size_t size, int ranks) {
    const auto bytes = static_cast<double>(size);
    return {TableRow::bytes(plan.strings), bytes, bytes * (ranks - 1) / ranks};
}

class TableWorkload final : public Workload {
public:
    TableWorkload(Communicator& comm, const Plan& plan, std::size_t size, Gpu* gpu)
        : comm_(comm),
          plan_(plan),
          gpu_(gpu),
          size_(size),
          rows_(size / TableRow::bytes(plan.strings)),
          options_{.by = {"key"}, .partitions = plan.partitions_per_rank * comm.size()},
          input_(gpu, rows_ * comm.rank(), rows_, plan.strings) {}

    Volume volume() const override { return table_volume(plan_, size_, comm_.size()); }

    void write(int /*round*/) override {
        shuffle_.reset();
        if (gpu_ != nullptr) gpu_->wait_until_idle();
    }

    void call() override {
        TableShuffle& shuffle = shuffle_.emplace(comm_, options_);
        input_.insert_into(shuffle);
        shuffle.finish();
        if (gpu_ != nullptr) gpu_->wait_until_idle();
    }

    std::size_t check(int round) override {
        if (!shuffle_) return 0;
        const bool reads =
            size_ <= largest_read_in_every_round || round == plan_.rounds_at(size_) - 1;
        return (reads ? wrong_rows(*shuffle_) : lost_rows(*shuffle_)) *
               TableRow::bytes(plan_.strings);
    }

    Statistics statistics() const override {
        if (gpu_ == nullptr || !shuffle_) return {};
        auto all = shuffle_->statistics();
        Statistics chosen;
        for (const char* name : {"device_direct_bytes", "device_staged_bytes",
                                 "device_spilled_bytes", "device_partitioned_rows"}) {
            chosen[name] = all[name];
        }
        return chosen;
    }

private:
    [[nodiscard]] std::size_t wrong_rows(const TableShuffle& shuffle) {
        TableCheck check(gpu_, plan_.strings);
        for (const auto partition : shuffle.local_partitions()) {
            check.read(shuffle.read(partition), partition);
        }
        return check.count_wrong(comm_, rows_, input_.checksum());
    }

    [[nodiscard]] std::size_t lost_rows(const TableShuffle& shuffle) {
        const std::size_t got = comm_.allreduce(shuffle.read().num_rows(), Reduce::sum);
        const std::size_t sent = rows_ * comm_.size();
        return comm_.rank() == 0 ? std::max(got, sent) - std::min(got, sent) : 0;
    }

    Communicator& comm_;
    const Plan& plan_;
    Gpu* gpu_;
    std::size_t size_;
    std::size_t rows_;
    TableShuffleOptions options_;
    TableInput input_;
    std::optional<TableShuffle> shuffle_;
};

/// What --compare-copy times: one copy of the table's size, within the GPU.
class DeviceCopy final : public Workload {
public:
    DeviceCopy(Gpu& gpu, std::size_t size, Volume volume)
        : gpu_(gpu),
          size_(size),
          volume_(volume),
          from_(gpu.allocate(size)),
          to_(gpu.allocate(size)) {}

    Volume volume() const override { return volume_; }
    void write(int /*round*/) override {}
    void call() override { gpu_.copy(to_.get(), from_.get(), size_); }
    std::size_t check(int /*round*/) override { return 0; }

private:
    Gpu& gpu_;
    std::size_t size_;
    Volume volume_;
    std::shared_ptr<std::byte> from_;
    std::shared_ptr<std::byte> to_;
};

}  // namespace

std::unique_ptr<Workload> make_table(Communicator& comm, const Plan& plan, std::size_t size,
                                     Gpu* gpu, bool peer) {
    if (!peer) return std::make_unique<TableWorkload>(comm, plan, size, gpu);
    return std::make_unique<DeviceCopy>(*gpu, size, table_volume(plan, size, comm.size()));
}

}  // namespace faro::perf
