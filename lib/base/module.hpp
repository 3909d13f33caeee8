// Loading the parts of faro that have heavy dependencies, when they are first needed.
#pragma once

#include <string_view>

namespace faro {

/// The symbol that a module exports, as `extern "C" FARO_API const Module faro_module`.
struct Module {
    /// FARO_VERSION of the build. The interface behind `entry` is private to one version.
    const char* version;
    const void* entry;
};

/// Loads faro/NAME.so from libfaro's directory, never to unload it, and returns its entry. Throws
/// `unsupported`, with the reason, if it is absent, lacks a library or is of another version. If
/// NAME starts with "lib", a library of that name that the process has loaded already is used
/// instead.
[[nodiscard]] const void* load_module(std::string_view name);

/// Loads a library of another of pip's packages, never to unload it. `file` is relative to
/// site-packages. Returns false if it does not load, as when faro did not come from a wheel, or if
/// the `module` that needs it is absent.
[[nodiscard]] bool load_pip_library(std::string_view module, std::string_view file);

/// For a program that has the core linked in, and so has no libfaro to look beside. Call it before
/// any thread starts.
void look_for_modules_in(std::string_view directory);

}  // namespace faro
