#include "lib/base/module.hpp"

#include "lib/base/error.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace faro {
namespace {

std::filesystem::path library_directory() {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&library_directory), &info);
    std::error_code ignored;
    return std::filesystem::weakly_canonical(info.dli_fname != nullptr ? info.dli_fname : "",
                                             ignored)
        .parent_path();
}

// Found at load time, since a relative library path is void after the program changes directory.
std::filesystem::path module_directory = library_directory() / "faro";

}  // namespace

void look_for_modules_in(std::string_view directory) {
    module_directory = directory;
}

bool load_pip_library(std::string_view module, std::string_view file) {
    std::error_code ignored;
    if (!exists(module_directory / fmt::format("{}.so", module), ignored)) return false;
    const auto path = module_directory.parent_path().parent_path() / file;
    return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE) != nullptr;
}

const void* load_module(std::string_view name) {
    const auto file = (module_directory / fmt::format("{}.so", name)).string();
    constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    // This is how tests put their double in the place of the kernels.
    const auto soname = fmt::format("{}.so", name);
    void* handle = name.starts_with("lib") ? dlopen(soname.c_str(), flags | RTLD_NOLOAD) : nullptr;
    if (handle == nullptr) handle = dlopen(file.c_str(), flags);
    if (handle == nullptr) {
        const std::string reason = dlerror();
        // dlopen() sets no errno, so this finds out whether descriptors have run out.
        const int probe = open("/", O_PATH | O_CLOEXEC);
        if (const int number = errno; probe < 0) fail_system("load " + file, number);
        close(probe);
        fail(ErrorCode::unsupported, "the {} module did not load: {}", name, reason);
    }
    const auto* module = static_cast<const Module*>(dlsym(handle, "faro_module"));
    if (module == nullptr || std::string_view(module->version) != FARO_VERSION) {
        fail(ErrorCode::unsupported, "{} does not belong to faro {}; install faro again", file,
             FARO_VERSION);
    }
    return module->entry;
}

}  // namespace faro
