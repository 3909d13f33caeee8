// Making and managing communicators from C.
#include "integrations/c/boundary.hpp"

#include <algorithm>

using faro::Communicator;
using faro::c::guarded;
using faro::c::need;

namespace {

faro::Options options_from(const char* const* settings) {
    faro::Options options;
    for (; settings != nullptr && settings[0] != nullptr; settings += 2) {
        if (settings[1] == nullptr) faro::c::refuse("the setting {} has no value", settings[0]);
        options.set(settings[0], settings[1]);
    }
    return options;
}

/// Blobs differ in length, so their lengths go first.
std::vector<std::string> swap_blobs(const std::string& mine, int size,
                                    faro_allgather_callback allgather, void* context) {
    const auto swap = [&](const void* send, void* recv, std::size_t bytes) {
        if (const int result = allgather(send, recv, bytes, context); result != 0) {
            throw faro::Error(faro::ErrorCode::aborted,
                              fmt::format("the allgather callback returned {}", result));
        }
    };
    const auto length = static_cast<std::uint32_t>(mine.size());
    std::vector<std::uint32_t> lengths(size);
    swap(&length, lengths.data(), sizeof length);
    const std::size_t longest = std::ranges::max(lengths);
    auto padded = mine;
    padded.resize(longest);
    std::string all(longest * lengths.size(), '\0');
    swap(padded.data(), all.data(), longest);
    std::vector<std::string> blobs;
    for (const auto each : lengths) blobs.push_back(all.substr(blobs.size() * longest, each));
    return blobs;
}

template <class Make>
faro_status give_comm(faro_comm** comm, const Make& make) {
    return guarded([&] {
        need(comm, "comm");
        *comm = new faro_comm{make()};
    });
}

template <class Bytes>
faro_buffer* to_buffer(Bytes bytes) {
    const auto owner = std::make_shared<Bytes>(std::move(bytes));
    return new faro_buffer{owner, owner->data(), owner->size()};
}

}  // namespace

faro_status faro_comm_from_environment(const char* const* settings, faro_comm** comm) {
    return give_comm(comm, [&] { return Communicator::from_environment(options_from(settings)); });
}

faro_status faro_comm_from_store(const char* address, int rank, int size,
                                 const char* const* settings, faro_comm** comm) {
    return give_comm(comm, [&] {
        return Communicator::from_store(need(address, "address"), rank, size,
                                        options_from(settings));
    });
}

faro_status faro_comm_from_allgather(int rank, int size, faro_allgather_callback allgather,
                                     void* context, const char* const* settings, faro_comm** comm) {
    return give_comm(comm, [&] {
        need(allgather, "allgather");
        return Communicator::from_allgather(
            rank, size,
            [=](const std::string& mine) { return swap_blobs(mine, size, allgather, context); },
            options_from(settings));
    });
}

faro_status faro_comm_for_threads(int size, const char* const* settings, faro_comm** comms) {
    return guarded([&] {
        need(comms, "comms");
        std::vector<std::unique_ptr<faro_comm>> handles;
        for (auto& comm : Communicator::for_threads(size, options_from(settings))) {
            handles.push_back(std::make_unique<faro_comm>(faro_comm{std::move(comm)}));
        }
        for (auto& handle : handles) *comms++ = handle.release();
    });
}

void faro_comm_destroy(faro_comm* comm) {
    delete comm;
}

int faro_comm_rank(const faro_comm* comm) {
    int rank = -1;
    guarded([&] { rank = need(comm, "comm")->rank(); });
    return rank;
}

int faro_comm_size(const faro_comm* comm) {
    int size = -1;
    guarded([&] { size = need(comm, "comm")->size(); });
    return size;
}

faro_status faro_comm_split(faro_comm* comm, int color, int key, faro_comm** part) {
    return guarded([&] {
        auto& result = faro::c::output(*need(comm, "comm"), part, "part");
        result = new faro_comm{comm->split(color, key)};
    });
}

faro_status faro_comm_abort(faro_comm* comm, const char* reason) {
    return guarded([&] { need(comm, "comm")->abort(need(reason, "reason")); });
}

faro_status faro_comm_shrink(faro_comm* comm, faro_comm** survivors) {
    return guarded([&] {
        need(survivors, "survivors");
        *survivors = new faro_comm{need(comm, "comm")->shrink()};
    });
}

faro_status faro_comm_parent_ranks(const faro_comm* comm, int* ranks) {
    return guarded(
        [&] { std::ranges::copy(need(comm, "comm")->parent_ranks(), need(ranks, "ranks")); });
}

faro_status faro_comm_describe(const faro_comm* comm, faro_buffer** text) {
    return guarded([&] {
        need(text, "text");
        *text = to_buffer(need(comm, "comm")->describe());
    });
}

faro_status faro_comm_statistic(const faro_comm* comm, const char* name, uint64_t* value) {
    return faro::c::give_statistic(comm, name, value);
}

faro_status faro_comm_allocate(faro_comm* comm, size_t bytes, faro_buffer** buffer) {
    return guarded([&] {
        need(buffer, "buffer");
        *buffer = to_buffer(need(comm, "comm")->allocate<std::byte>(bytes));
    });
}
