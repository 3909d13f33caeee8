// A handle on work that goes on in the background.
#pragma once

#include <faro/export.h>

#include <memory>

namespace faro {

class Shuffle;

namespace detail {
class CommunicatorState;
class RequestWork;
}  // namespace detail

/// A start_* call in progress. Its buffers belong to faro until test() returns true, wait()
/// returns, or either throws. Destroying it unfinished aborts its communicator or shuffle.
class [[nodiscard]] Request {
public:
    /// A request that is already finished.
    FARO_API Request() noexcept;
    /// Takes over the work of `other`.
    FARO_API Request(Request&& other) noexcept;
    FARO_API Request& operator=(Request&& other) noexcept;
    FARO_API ~Request();

    /// Whether the work is finished. Throws if it failed.
    FARO_API bool test();

    /// Returns when the work is finished. Throws if it failed.
    FARO_API void wait();

private:
    friend class Shuffle;
    friend class detail::CommunicatorState;
    explicit Request(std::unique_ptr<detail::RequestWork> work) noexcept;

    std::unique_ptr<detail::RequestWork> work_;
};

}  // namespace faro
