// Settings given in code, for one communicator and those derived from it.
#pragma once

#include <faro/export.h>
#include <faro/lifetime.hpp>

#include <functional>
#include <memory>
#include <string_view>

namespace faro {

/// Settings given in code, for one communicator and those derived from it.
///
/// The setters return this object, so keep `Options{}.set(...)` by value and not by reference.
class FARO_API Options {
public:
    /// Overrides a variable: set("timeout", "30s") stands for FARO_TIMEOUT=30s. Throws
    /// invalid_argument for an unknown name or a bad value. `faro settings` lists the names.
    Options& set(std::string_view name, std::string_view value) FARO_LIFETIME_BOUND;

    /// Runs `hook` on the calling thread each millisecond while a call is blocked. If it throws,
    /// the communicator is aborted and the exception leaves the call.
    Options& on_wait(std::function<void()> hook) FARO_LIFETIME_BOUND;

private:
    friend struct Settings;
    struct Values;

    std::shared_ptr<const Values> values_;
};

}  // namespace faro
