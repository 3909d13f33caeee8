// A communicator's reports: describe() and statistics().
#include "collectives/communicator/state.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/gpu_memory.hpp"

#include <algorithm>

namespace faro {
namespace {

std::string explain_memory(const Runtime& runtime) {
    const int node = runtime.heap().segment()->preferred_node();
    if (node >= 0) {
        return fmt::format("NUMA node {}, because this rank's processors are there", node);
    }
    if (host_cores().numa_nodes == 1) return "the only NUMA node";
    return fmt::format("any NUMA node, because {}",
                       runtime.placement().location.numa_node < 0
                           ? "this rank is not bound to one; see `faro bind`"
                           : "the process has a memory policy of its own, or may not set one");
}

std::string explain_placement(const Runtime& runtime) {
    const auto& placement = runtime.placement();
    auto text = fmt::format("processors {}, with shared memory on {}\n",
                            name_processors(placement.processors), explain_memory(runtime));
    if (placement.gpu) {
        text += fmt::format("placed for GPU {}, because {}\n", name_gpu(*placement.gpu),
                            placement.why_gpu);
    }
    if (!placement.rdma_ports.empty()) {
        text += fmt::format("NIC {}, because {}\n", join_texts(placement.rdma_ports, ","),
                            placement.why_nics);
    }
    for (const auto& note : placement.notes) text += printable(note) + '\n';
    return text;
}

}  // namespace

std::string why_path(Runtime& runtime, int peer) {
    const auto [path, reason] = runtime.route(peer);
    auto text = std::string(reason);
    // Keeps the peer's memory mapped while it is read. Null if the peer has ended.
    const auto segment = path == Path::shm ? runtime.segment_of(peer) : nullptr;
    if (segment && !runtime.local_peers().at(peer).outgoing->reads_directly) {
        text += "; large blocks take two copies, as process_vm_readv is refused";
    }
    return text;
}

std::string Communicator::describe() const {
    auto& channel = state().channel();
    std::vector<std::pair<std::string, std::vector<int>>> lines;
    std::set<Path> networks;
    for (int member = 0; member < size(); ++member) {
        if (member == rank()) continue;
        const int peer = channel.peers()[member];
        auto text = fmt::format("{}, because {}", name_of(channel.path(member)),
                                why_path(channel.runtime(), peer));
        if (const auto route = state().budget()->gpu()->route(peer)) {
            text += fmt::format("; GPU records go {}, because {}",
                                route->direct ? "directly" : "through host memory", route->reason);
        }
        auto line = std::ranges::find(lines, text, &decltype(lines)::value_type::first);
        if (line == lines.end()) line = lines.insert(line, {text, {}});
        line->second.push_back(member);
        if (channel.path(member) != Path::shm) networks.insert(channel.path(member));
    }
    auto text = fmt::format("{} of {}\n", channel.name(rank()), size());
    for (const auto& [explanation, ranks] : lines) {
        text += fmt::format("{}: {}\n", name_ranks(ranks), explanation);
    }
    if (const auto& failure = channel.runtime().rdma_failure(); !failure.empty()) {
        text += fmt::format("RDMA failed: {}\n", failure);
    }
    text += explain_placement(channel.runtime());
    if (const auto gpu = state().gpu().describe(); !gpu.empty()) text += gpu + "\n";
    const auto access = channel.runtime().access();
    for (const auto path : networks) {
        if (const auto* transport = access->transports.network(path)) {
            text += fmt::format("{} uses {}\n", name_of(path), transport->describe());
        }
    }
    return text;
}

std::map<std::string, std::uint64_t> Communicator::statistics() const {
    const auto& local = state().exchange().local();
    std::map<std::string, std::uint64_t> numbers{
        {"calls", state().calls()},
        {"shm_calls", local.lanes() > 0 ? state().calls() : 0},
        {"wait_nanoseconds", state().channel().state().waited_nanoseconds.load()},
        {"shm_mailbox_bytes", local.bytes_sent(shm::Protocol::mailbox)},
        {"shm_chunk_bytes",
         local.bytes_sent(shm::Protocol::chunks) + local.bytes_sent(shm::Protocol::common_chunks)},
        {"shm_shared_bytes", local.bytes_sent(shm::Protocol::shared)},
        {"shm_single_copy_bytes", local.bytes_sent(shm::Protocol::single_copy)},
    };
    for (const auto& info : network_transports) {
        const auto path = info.path;
        const auto& traffic = state().group().traffic[static_cast<std::size_t>(path)];
        numbers[fmt::format("{}_calls", name_of(path))] = traffic.calls.value();
        numbers[fmt::format("{}_bytes", name_of(path))] = traffic.bytes.value();
        numbers[fmt::format("{}_messages", name_of(path))] = traffic.messages.value();
    }
    state().messenger().add_statistics(numbers);
    state().gpu().add_statistics(numbers);
    return numbers;
}

}  // namespace faro
