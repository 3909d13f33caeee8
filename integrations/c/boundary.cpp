#include "integrations/c/boundary.hpp"

namespace faro::c {
namespace {

const Error out_of_memory(ErrorCode::out_of_resources, "out of memory");

/// A plain pointer, since exit handlers run after their thread's destructors and may still call.
thread_local const Error* last_error = nullptr;

void replace_last_error(const Error* error) noexcept {
    const auto* earlier = std::exchange(last_error, error);
    if (earlier != &out_of_memory) delete earlier;
}

struct LastErrorOwner {
    ~LastErrorOwner() { replace_last_error(nullptr); }
};

faro_status status_of(ErrorCode code) {
    static_assert(static_cast<int>(ErrorCode::invalid_argument) + 1 == FARO_INVALID_ARGUMENT &&
                  static_cast<int>(ErrorCode::system) + 1 == FARO_SYSTEM);
    return static_cast<faro_status>(static_cast<int>(code) + 1);
}

}  // namespace

faro_status note_failure() noexcept {
    thread_local const LastErrorOwner owner;
    try {
        try {
            throw;
        } catch (const Error& error) {
            replace_last_error(new Error(error));
        } catch (const std::bad_alloc&) {
            throw;
        } catch (const std::exception& error) {
            replace_last_error(new Error(ErrorCode::system, error.what()));
        }
    } catch (...) {
        replace_last_error(&out_of_memory);
    }
    return status_of(last_error->code());
}

}  // namespace faro::c

const char* faro_version() {
    return FARO_VERSION;
}

const char* faro_last_error() {
    return faro::c::last_error != nullptr ? faro::c::last_error->what() : "";
}

int faro_last_error_peer() {
    return faro::c::last_error != nullptr ? faro::c::last_error->peer().value_or(-1) : -1;
}

void* faro_buffer_data(const faro_buffer* buffer) {
    return buffer != nullptr ? buffer->data : nullptr;
}

size_t faro_buffer_size(const faro_buffer* buffer) {
    return buffer != nullptr ? buffer->size : 0;
}

void faro_buffer_destroy(faro_buffer* buffer) {
    delete buffer;
}
