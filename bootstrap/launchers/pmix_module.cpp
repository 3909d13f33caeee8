// The only file that uses libpmix.
//
// PMIx servers cope with one session for each rank: after a second, MPI_Init fails or a fence
// hangs. So the session lasts until exit, and a later MPI_Init shares it, as libpmix counts users.
#include "bootstrap/launchers/pmix_module.hpp"

#include <faro/export.h>

#include "lib/base/module.hpp"

#include <pmix.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

namespace faro {
namespace {

struct Session {
    pid_t owner = 0;
    pmix_proc_t self{};
    int round = 0;
    pmix_info_t collect{};
    pmix_status_t fence_result = PMIX_SUCCESS;
    /// Clearing it publishes `fence_result`, from libpmix's thread.
    std::atomic<bool> in_fence = false;

    [[nodiscard]] std::string key() const { return "faro." + std::to_string(round); }
};

Session session;

const char* name_of(pmix_status_t status) {
    return status == PMIX_SUCCESS ? nullptr : PMIx_Error_string(status);
}

template <class Use>
pmix_status_t get(pmix_rank_t rank, const char* key, pmix_data_type_t type, Use use) {
    auto owner = session.self;
    owner.rank = rank;
    pmix_value_t* value = nullptr;
    auto status = PMIx_Get(&owner, key, nullptr, 0, &value);
    if (status != PMIX_SUCCESS) return status;
    if (value->type == type) {
        use(*value);
    } else {
        status = PMIX_ERR_TYPE_MISMATCH;
    }
    // PMIx's macros for this call functions that differ between its versions.
    if (value->type == PMIX_STRING) std::free(value->data.string);
    std::free(value);
    return status;
}

pmix_status_t get_count(const char* key, int& count) {
    return get(PMIX_RANK_WILDCARD, key, PMIX_UINT32,
               [&](const pmix_value_t& value) { count = static_cast<int>(value.data.uint32); });
}

const char* connect(int& rank, int& size, int& ranks_here) {
    if (session.owner == 0) {
        if (const auto* error = name_of(PMIx_Init(&session.self, nullptr, 0))) return error;
        session.owner = getpid();
    }
    if (session.owner != getpid()) return "the session belongs to the parent of this process";
    if (session.in_fence) return "an earlier start-up is still unfinished";
    rank = static_cast<int>(session.self.rank);
    if (const auto* error = name_of(get_count(PMIX_JOB_SIZE, size))) return error;
    return name_of(get_count(PMIX_LOCAL_SIZE, ranks_here));
}

void end_fence(pmix_status_t result, void* /*unused*/) {
    session.fence_result = result == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : result;
    session.in_fence = false;
}

const char* begin_broadcast(std::string text) {
    ++session.round;
    if (session.self.rank == 0) {
        pmix_value_t value{};
        value.type = PMIX_STRING;
        value.data.string = text.data();
        const auto key = session.key();
        if (const auto* error = name_of(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value))) return error;
        if (const auto* error = name_of(PMIx_Commit())) return error;
    }
    std::snprintf(session.collect.key, sizeof session.collect.key, "%s", PMIX_COLLECT_DATA);
    session.collect.value.type = PMIX_BOOL;
    session.collect.value.data.flag = true;
    session.in_fence = true;
    const auto status = PMIx_Fence_nb(nullptr, 0, &session.collect, 1, end_fence, nullptr);
    if (status != PMIX_SUCCESS) end_fence(status, nullptr);
    return nullptr;
}

const char* test_broadcast(bool& done, std::string& text) {
    done = !session.in_fence;
    if (!done) return nullptr;
    if (session.fence_result != PMIX_SUCCESS) return name_of(session.fence_result);
    return name_of(get(0, session.key().c_str(), PMIX_STRING,
                       [&](const pmix_value_t& value) { text = value.data.string; }));
}

/// mpirun fails a job whose rank exits without this.
[[gnu::destructor]] void finalize_at_exit() {
    if (session.owner == getpid() && !session.in_fence) PMIx_Finalize(nullptr, 0);
}

constexpr PmixModule entry{connect, begin_broadcast, test_broadcast};

}  // namespace

extern "C" FARO_API const Module faro_module{FARO_VERSION, &entry};

}  // namespace faro
