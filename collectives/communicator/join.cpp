// The ways to get a first communicator.
#include "bootstrap/callback.hpp"
#include "bootstrap/launchers.hpp"
#include "bootstrap/store.hpp"
#include "bootstrap/threads.hpp"
#include "collectives/communicator/state.hpp"
#include "lib/base/limits.hpp"
#include "lib/memory/budget.hpp"
#include "lib/memory/gpu_memory.hpp"
#include "lib/runtime/culprit_report.hpp"
#include "lib/runtime/startup.hpp"

#include <future>
#include <numeric>

namespace faro {
namespace {

std::shared_ptr<CommunicatorState> join(std::unique_ptr<Bootstrap> bootstrap,
                                        const Settings& settings) {
    std::optional<PendingGroup> pending;
    std::shared_ptr<Budget> budget;
    const auto blobs = start_up(*bootstrap, settings, [&](const auto& runtime, Writer& writer) {
        budget = std::make_shared<Budget>(
            runtime->heap().shared_from_this(), runtime->settings().memory_limit.value(),
            std::make_shared<GpuMemory>(settings.device_memory_limit,
                                        runtime->site().ranks_with_same_gpus()));
        writer.put(pending.emplace(runtime, runtime->local_peers().size() + 1, nullptr).address());
    });
    std::vector<int> ranks(blobs.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    CommunicatorState::Members members{ranks, {}};
    for (const auto& blob : blobs) members.addresses.push_back(Reader(blob).get<MemberAddress>());
    return std::make_shared<CommunicatorState>(std::move(pending).value(), ranks,
                                               std::move(members), std::move(budget));
}

}  // namespace

Communicator Communicator::from_environment(const Options& options) {
    auto settings = Settings::load(options);
    reserve_descriptors();
    try {
        auto bootstrap = bootstrap_from_environment(settings);
        return Communicator(join(std::move(bootstrap), settings));
    } catch (const Error& error) {
        if (error.peer() && settings.rank && settings.size) {
            report_culprit(*settings.rank, *settings.size, *error.peer(), error.code());
        }
        throw;
    }
}

Communicator Communicator::from_store(std::string_view address, int rank, int size,
                                      const Options& options) {
    const auto settings = Settings::load(options);
    reserve_descriptors();
    return Communicator(join(join_store(address, rank, size, settings), settings));
}

Communicator Communicator::from_allgather(int rank, int size, const Allgather& allgather,
                                          const Options& options) {
    const auto settings = Settings::load(options);
    return Communicator(join(bootstrap_from_callback(rank, size, allgather), settings));
}

std::vector<Communicator> Communicator::for_threads(int size, const Options& options) {
    const auto settings = Settings::load(options);
    std::vector<std::future<std::shared_ptr<CommunicatorState>>> ranks;
    // Declared last, so destroyed first: if a thread cannot start, the others must stop waiting.
    auto bootstraps = bootstraps_for_threads(size);
    try {
        for (auto& bootstrap : bootstraps) {
            ranks.push_back(std::async(std::launch::async, join, std::move(bootstrap), settings));
        }
    } catch (const std::system_error&) {
        fail(ErrorCode::out_of_resources, "cannot start a thread: {}", explain_thread_limit());
    }
    std::vector<Communicator> communicators;
    for (auto& rank : ranks) communicators.push_back(Communicator(rank.get()));
    return communicators;
}

}  // namespace faro
