// MPI's functions that start, test and wait for requests, some of which may be faro's.
//
// MPI gets MPI_REQUEST_NULL in place of each, which it skips and gives an empty status. MPICH 4.0
// would wait for ever for a persistent collective that it has never started.
#include "integrations/mpi/module.hpp"
#include "integrations/mpi/request.hpp"

#include <thread>

namespace faro::dropin {
namespace {

using Other = OtherFunction;

/// The MPI_Request_get_status functions are the MPI_Test functions that retire no request.
enum class Retires : bool { no, yes };

/// Null unless the handle is that of a collective which the drop-in keeps track of.
CollectiveRequest* request_at(const MPI_Request* handle) {
    if (!CollectiveRequest::any() || handle == nullptr) return nullptr;
    return CollectiveRequest::find(*handle);
}

/// Null unless faro carries the request.
CollectiveRequest* ours_at(const MPI_Request* handle) {
    auto* request = request_at(handle);
    return request != nullptr && request->is_on_faro() ? request : nullptr;
}

CollectiveRequest* active_at(const MPI_Request* handle) {
    auto* request = ours_at(handle);
    return request != nullptr && request->is_active() ? request : nullptr;
}

bool any_is_ours(int count, const MPI_Request* handles) {
    if (!CollectiveRequest::any() || handles == nullptr) return false;
    return std::any_of(handles, handles + std::max(count, 0),
                       [](const auto& handle) { return ours_at(&handle); });
}

/// Calls `function` with the handles that are MPI's own, and null for the others.
template <class MpiFunction, class... Rest>
int without_ours(MpiFunction function, int count, MPI_Request* handles, Rest... rest) {
    if (!any_is_ours(count, handles)) return function(count, handles, rest...);
    std::vector<MPI_Request> given(count);
    for (int index = 0; index < count; ++index)
        given[index] = ours_at(handles + index) != nullptr ? MPI_REQUEST_NULL : handles[index];
    auto returned = given;
    const int code = function(count, returned.data(), rest...);
    for (int index = 0; index < count; ++index) {
        if (returned[index] != given[index]) handles[index] = returned[index];
    }
    return code;
}

template <Other Which>
constexpr auto mpi_function = [](auto... arguments) { return call_mpi(Which, arguments...); };

MPI_Status* status_at(MPI_Status* statuses, int index) {
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : statuses + index;
}

/// For a request whose call has ended.
int finish(CollectiveRequest& request, MPI_Request& handle, MPI_Status* status, Retires retires) {
    int flag = 0;
    if (status != MPI_STATUS_IGNORE)
        call_mpi(Other::request_get_status, MPI_REQUEST_NULL, &flag, status);
    return retires == Retires::yes ? request.retire(handle) : request.code();
}

/// The result of a function that ends several requests. If any failed, each status has a code.
class Results {
public:
    /// MPI's function has returned `code`, and has filled the first `count` statuses.
    Results(int code, MPI_Status* statuses, int count)
        : code_(code), statuses_(statuses), count_(count) {}

    void add(int index, int code) {
        count_ = std::max(count_, index + 1);
        if (code != MPI_SUCCESS && code_ == MPI_SUCCESS) {
            code_ = MPI_ERR_IN_STATUS;
            for (int other = 0; other < count_; ++other) set(other, MPI_SUCCESS);
        }
        if (code_ != MPI_SUCCESS) set(index, code);
    }
    [[nodiscard]] int code() const noexcept { return code_; }

private:
    void set(int index, int code) {
        if (statuses_ != MPI_STATUSES_IGNORE) statuses_[index].MPI_ERROR = code;
    }

    int code_;
    MPI_Status* statuses_;
    int count_;
};

/// After MPI's function for all requests has returned `code`, and all of faro's have ended.
int finish_all(int code, int count, MPI_Request* handles, MPI_Status* statuses, Retires retires) {
    Results results(code, statuses, count);
    for (int index = 0; index < count; ++index) {
        if (auto* request = active_at(handles + index)) {
            results.add(index, finish(*request, handles[index], MPI_STATUS_IGNORE, retires));
        }
    }
    return results.code();
}

int not_yet(int* flag) {
    *flag = 0;
    Job::running->progress().poll();
    return MPI_SUCCESS;
}

/// For a wait in which MPI has all the requests.
template <class... Arguments>
int wait_in_mpi(Other function, Arguments... arguments) {
    MpiProgress::note_wait();
    return call_mpi(function, arguments...);
}

int wait_one(MPI_Request* handle, MPI_Status* status) {
    auto* request = ours_at(handle);
    if (request == nullptr) return wait_in_mpi(Other::wait, handle, status);
    request->wait();
    return finish(*request, *handle, status, Retires::yes);
}

int test_one(MPI_Request* handle, int* flag, MPI_Status* status) {
    auto* request = ours_at(handle);
    if (request == nullptr) return call_mpi(Other::test, handle, flag, status);
    *flag = 1;
    return request->test() ? finish(*request, *handle, status, Retires::yes) : not_yet(flag);
}

int get_status(MPI_Request handle, int* flag, MPI_Status* status) {
    auto* request = ours_at(&handle);
    if (request == nullptr) return call_mpi(Other::request_get_status, handle, flag, status);
    *flag = 1;
    return request->test() ? finish(*request, handle, status, Retires::no) : not_yet(flag);
}

int wait_all(int count, MPI_Request* handles, MPI_Status* statuses) {
    if (!any_is_ours(count, handles)) return wait_in_mpi(Other::waitall, count, handles, statuses);
    for (int index = 0; index < count; ++index) {
        if (auto* request = active_at(handles + index)) request->wait();
    }
    return finish_all(without_ours(mpi_function<Other::waitall>, count, handles, statuses), count,
                      handles, statuses, Retires::yes);
}

// An MPI before 4.1 lacks the functions that get several statuses. Programs that look for them find
// the drop-in's, and so expect them to work. These two stand in, and count an inactive request as
// complete.

int mpi_get_all_statuses(int count, MPI_Request* handles, int* flag, MPI_Status* statuses) {
    *flag = 1;
    for (int index = 0; index < count && *flag != 0; ++index) {
        const int code =
            call_mpi(Other::request_get_status, handles[index], flag, status_at(statuses, index));
        if (code != MPI_SUCCESS) return code;
    }
    return MPI_SUCCESS;
}

int emulate_get_some_statuses(int count, MPI_Request* handles, int most, int* ended, int* indices,
                              MPI_Status* statuses) {
    *ended = MPI_UNDEFINED;
    for (int index = 0; index < count && *ended != most; ++index) {
        if (handles[index] == MPI_REQUEST_NULL) continue;
        *ended = std::max(*ended, 0);
        int flag = 0;
        const int code =
            call_mpi(Other::request_get_status, handles[index], &flag, status_at(statuses, *ended));
        if (code != MPI_SUCCESS) return code;
        if (flag != 0) indices[(*ended)++] = index;
    }
    return MPI_SUCCESS;
}

template <Retires Mode>
int mpi_test_any(int count, MPI_Request* handles, int* index, int* flag, MPI_Status* status) {
    constexpr auto function =
        function_of(Mode == Retires::yes ? Other::testany : Other::request_get_status_any);
    if (originals[function] != nullptr)
        return call_mpi(function, count, handles, index, flag, status);
    int ended = 0;
    *index = MPI_UNDEFINED;
    const int code = emulate_get_some_statuses(count, handles, 1, &ended, index, status);
    *flag = ended != 0 ? 1 : 0;
    if (ended != MPI_UNDEFINED) return code;
    if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
    return call_mpi(Other::request_get_status, MPI_REQUEST_NULL, flag, status);
}

template <Retires Mode>
int mpi_test_some(int count, MPI_Request* handles, int* ended, int* indices, MPI_Status* statuses) {
    constexpr auto function =
        function_of(Mode == Retires::yes ? Other::testsome : Other::request_get_status_some);
    if (originals[function] != nullptr)
        return call_mpi(function, count, handles, ended, indices, statuses);
    return emulate_get_some_statuses(count, handles, count, ended, indices, statuses);
}

template <Retires Mode>
int test_all(int count, MPI_Request* handles, int* flag, MPI_Status* statuses) {
    const bool mixed = any_is_ours(count, handles);
    for (int index = 0; mixed && index < count; ++index) {
        auto* request = active_at(handles + index);
        if (request != nullptr && !request->test()) return not_yet(flag);
    }
    const int code =
        Mode == Retires::yes
            ? without_ours(mpi_function<Other::testall>, count, handles, flag, statuses)
            : without_ours(mpi_get_all_statuses, count, handles, flag, statuses);
    return mixed && *flag != 0 ? finish_all(code, count, handles, statuses, Mode) : code;
}

template <Retires Mode>
int test_any(int count, MPI_Request* handles, int* index, int* flag, MPI_Status* status) {
    if (!any_is_ours(count, handles))
        return mpi_test_any<Mode>(count, handles, index, flag, status);
    bool waiting = false;
    for (int place = 0; place < count; ++place) {
        auto* request = active_at(handles + place);
        waiting |= request != nullptr;
        if (request == nullptr || !request->test()) continue;
        *index = place;
        *flag = 1;
        return finish(*request, handles[place], status, Mode);
    }
    const int code = without_ours(mpi_test_any<Mode>, count, handles, index, flag, status);
    const bool mpi_has_none = code == MPI_SUCCESS && *flag != 0 && *index == MPI_UNDEFINED;
    return waiting && mpi_has_none ? not_yet(flag) : code;
}

template <Retires Mode>
int test_some(int count, MPI_Request* handles, int* ended, int* indices, MPI_Status* statuses) {
    const bool mixed = any_is_ours(count, handles);
    const int code = without_ours(mpi_test_some<Mode>, count, handles, ended, indices, statuses);
    if (!mixed || code != MPI_SUCCESS) return code;
    Results results(code, statuses, std::max(*ended, 0));
    for (int index = 0; index < count; ++index) {
        auto* request = active_at(handles + index);
        if (request != nullptr && *ended == MPI_UNDEFINED) not_yet(ended);
        if (request == nullptr || !request->test()) continue;
        const int place = (*ended)++;
        indices[place] = index;
        results.add(place, finish(*request, handles[index], status_at(statuses, place), Mode));
    }
    return results.code();
}

int wait_any(int count, MPI_Request* handles, int* index, MPI_Status* status) {
    if (!any_is_ours(count, handles))
        return wait_in_mpi(Other::waitany, count, handles, index, status);
    for (int flag = 0;; std::this_thread::yield()) {
        const int code = test_any<Retires::yes>(count, handles, index, &flag, status);
        if (code != MPI_SUCCESS || flag != 0) return code;
    }
}

int wait_some(int count, MPI_Request* handles, int* ended, int* indices, MPI_Status* statuses) {
    if (!any_is_ours(count, handles))
        return wait_in_mpi(Other::waitsome, count, handles, ended, indices, statuses);
    for (;; std::this_thread::yield()) {
        const int code = test_some<Retires::yes>(count, handles, ended, indices, statuses);
        if (code != MPI_SUCCESS || *ended != 0) return code;
    }
}

CollectiveRequest* persistent_at(const MPI_Request* handle) {
    auto* request = request_at(handle);
    return request != nullptr && request->is_persistent() ? request : nullptr;
}

int start_one(MPI_Request* handle) {
    if (auto* request = persistent_at(handle)) return request->start_persistent();
    MpiProgress::note_start();
    return call_mpi(Other::start, handle);
}

int start_all(int count, MPI_Request* handles) {
    if (!CollectiveRequest::any() || handles == nullptr) {
        MpiProgress::note_start();
        return call_mpi(Other::startall, count, handles);
    }
    int code = MPI_SUCCESS;
    for (int index = 0; index < count && code == MPI_SUCCESS; ++index)
        code = start_one(handles + index);
    return code;
}

int free_request(MPI_Request* handle) {
    // MPI forbids freeing an active collective. Its buffers are safe only once it has ended.
    if (active_at(handle) != nullptr) {
        const int code = wait_one(handle, MPI_STATUS_IGNORE);
        if (*handle == MPI_REQUEST_NULL) return code;
    }
    if (auto* request = persistent_at(handle)) request->release();
    return call_mpi(Other::request_free, handle);
}

}  // namespace

void replace_completion(FunctionTable& table) {
    replace(table, Other::start, start_one);
    replace(table, Other::startall, start_all);
    replace(table, Other::wait, wait_one);
    replace(table, Other::waitall, wait_all);
    replace(table, Other::waitany, wait_any);
    replace(table, Other::waitsome, wait_some);
    replace(table, Other::test, test_one);
    replace(table, Other::testall, &test_all<Retires::yes>);
    replace(table, Other::testany, &test_any<Retires::yes>);
    replace(table, Other::testsome, &test_some<Retires::yes>);
    replace(table, Other::request_free, free_request);
    replace(table, Other::request_get_status, get_status);
    replace(table, Other::request_get_status_all, &test_all<Retires::no>);
    replace(table, Other::request_get_status_any, &test_any<Retires::no>);
    replace(table, Other::request_get_status_some, &test_some<Retires::no>);
}

}  // namespace faro::dropin
