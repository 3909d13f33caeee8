// Makes the real UCX, when this is loaded before it, seem to be one that takes GPU memory. UCX then
// reads and writes the CUDA double's memory as host memory, which doubles_expose_memory() allows.
#include <dlfcn.h>
#include <ucp/api/ucp.h>

namespace {

/// faro asks for the version after the memory types. Elsewhere it must get the true one.
thread_local bool just_queried = false;

template <class Function>
Function* real(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libucp.so.0", RTLD_NOW), name));
}

}  // namespace

// The parameters have UCX's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

[[gnu::visibility("default")]] ucs_status_t ucp_context_query(ucp_context_h context,
                                                              ucp_context_attr_t* attributes) {
    const auto status = real<decltype(ucp_context_query)>("ucp_context_query")(context, attributes);
    attributes->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    just_queried = true;
    return status;
}

[[gnu::visibility("default")]] void ucp_get_version(unsigned* major, unsigned* minor,
                                                    unsigned* release) {
    real<decltype(ucp_get_version)>("ucp_get_version")(major, minor, release);
    if (just_queried) *minor = 99;
    just_queried = false;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
