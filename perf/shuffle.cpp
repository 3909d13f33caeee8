// The shuffle benchmark. Records are dealt round the partitions, and the time runs from
// constructing the shuffle until finish() returns.
#include <faro/shuffle.hpp>

#include "perf/payload.hpp"
#include "perf/workload.hpp"

#include <optional>

namespace faro::perf {
namespace {

class RecordShuffle final : public Workload {
public:
    RecordShuffle(Communicator& comm, const Plan& plan, std::size_t size)
        : comm_(comm),
          record_size_(plan.record_size),
          records_(size / record_size_),
          partitions_(plan.partitions_per_rank * comm.size()),
          input_(size) {}

    Volume volume() const override {
        const auto size = static_cast<double>(input_.size());
        return {record_size_, size, size * (comm_.size() - 1) / comm_.size()};
    }

    void write(int round) override {
        shuffle_.reset();
        for (std::size_t index = 0; index < records_; ++index) {
            fill(record(index), seed_of(comm_.rank(), index, round));
        }
    }

    void call() override {
        Shuffle& shuffle = shuffle_.emplace(comm_, ShuffleOptions{.partitions = partitions_});
        std::size_t partition = 0;
        for (std::size_t index = 0; index < records_; ++index) {
            shuffle.insert(partition, record(index));
            if (++partition == partitions_) partition = 0;
        }
        shuffle.finish();
    }

    std::size_t check(int round) override {
        std::size_t wrong = 0;
        for (std::size_t partition = comm_.rank(); shuffle_ && partition < partitions_;
             partition += comm_.size()) {
            wrong += check(shuffle_->read(partition), partition, round);
        }
        return wrong;
    }

private:
    [[nodiscard]] std::span<std::byte> record(std::size_t index) {
        return std::span(input_).subspan(index * record_size_, record_size_);
    }

    // A record that is missing, surplus or of the wrong size is wrong in every byte.
    [[nodiscard]] std::size_t check(const Records& records, std::size_t partition,
                                    int round) const {
        std::size_t wrong = 0;
        auto next = records.begin();
        for (int source = 0; source < comm_.size(); ++source) {
            for (std::size_t index = partition; index < records_; index += partitions_) {
                const bool present = next != records.end();
                const bool fits =
                    present && next->source() == source && next->data().size() == record_size_;
                wrong +=
                    fits ? count_wrong(next->data(), seed_of(source, index, round)) : record_size_;
                if (present) ++next;
            }
        }
        for (; next != records.end(); ++next) wrong += record_size_;
        return wrong;
    }

    Communicator& comm_;
    std::size_t record_size_;
    std::size_t records_;
    std::size_t partitions_;
    std::vector<std::byte> input_;
    std::optional<Shuffle> shuffle_;
};

}  // namespace

std::unique_ptr<Workload> make_shuffle(Communicator& comm, const Plan& plan, std::size_t size) {
    return std::make_unique<RecordShuffle>(comm, plan, size);
}

}  // namespace faro::perf
