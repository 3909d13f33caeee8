#include "bootstrap/threads.hpp"

#include "lib/base/error.hpp"

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>

namespace faro {
namespace {

struct Meeting {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::string> arriving;
    int arrived = 0;
    /// The last round's blobs. Every rank has read them before the next round can end.
    std::vector<std::string> gathered;
    std::uint64_t round = 0;
    std::optional<int> first_to_leave;
};

class ThreadBootstrap final : public Bootstrap {
public:
    ThreadBootstrap(int rank, int size, std::shared_ptr<Meeting> meeting)
        : Bootstrap(rank, size), meeting_(std::move(meeting)) {}

    ~ThreadBootstrap() override {
        const std::lock_guard lock(meeting_->mutex);
        if (!meeting_->first_to_leave) meeting_->first_to_leave = rank();
        meeting_->changed.notify_all();
    }

    std::vector<std::string> allgather(const std::string& mine) override {
        auto& meeting = *meeting_;
        std::unique_lock lock(meeting.mutex);
        const auto round = meeting.round;
        meeting.arriving[rank()] = mine;
        if (!meeting.first_to_leave && ++meeting.arrived == size()) {
            meeting.gathered = meeting.arriving;
            meeting.arrived = 0;
            ++meeting.round;
            meeting.changed.notify_all();
        }
        meeting.changed.wait(lock, [&] { return meeting.round > round || meeting.first_to_leave; });
        if (meeting.round > round) return meeting.gathered;
        blame(*meeting.first_to_leave, ErrorCode::peer_lost, "rank {} left during start-up",
              *meeting.first_to_leave);
    }

private:
    std::shared_ptr<Meeting> meeting_;
};

}  // namespace

std::vector<std::unique_ptr<Bootstrap>> bootstraps_for_threads(int size) {
    if (size < 1) fail(ErrorCode::invalid_argument, "size is {}, but must be at least 1", size);
    const auto meeting = std::make_shared<Meeting>();
    meeting->arriving.resize(size);
    std::vector<std::unique_ptr<Bootstrap>> bootstraps;
    bootstraps.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
        bootstraps.push_back(std::make_unique<ThreadBootstrap>(rank, size, meeting));
    }
    return bootstraps;
}

}  // namespace faro
