#include "integrations/c/boundary.hpp"

namespace faro::c {
namespace {

/// An exception's copy shares its message, so keeping one cannot fail.
thread_local std::optional<Error> last_error;

faro_status status_of(ErrorCode code) {
    static_assert(static_cast<int>(ErrorCode::invalid_argument) + 1 == FARO_INVALID_ARGUMENT &&
                  static_cast<int>(ErrorCode::system) + 1 == FARO_SYSTEM);
    return static_cast<faro_status>(static_cast<int>(code) + 1);
}

const Error out_of_memory(ErrorCode::out_of_resources, "out of memory");

}  // namespace

faro_status note_failure() noexcept {
    try {
        try {
            throw;
        } catch (const Error& error) {
            last_error = error;
        } catch (const std::bad_alloc&) {
            throw;
        } catch (const std::exception& error) {
            last_error = Error(ErrorCode::system, error.what());
        }
    } catch (...) {
        last_error = out_of_memory;
    }
    return status_of(last_error->code());
}

}  // namespace faro::c

const char* faro_version() {
    return FARO_VERSION;
}

const char* faro_last_error() {
    return faro::c::last_error ? faro::c::last_error->what() : "";
}

int faro_last_error_peer() {
    return faro::c::last_error ? faro::c::last_error->peer().value_or(-1) : -1;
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
