// The one exception that faro throws.
#pragma once

#include <faro/export.h>

#include <optional>
#include <stdexcept>
#include <string>

namespace faro {

/// The kind of a failure. A later release may add codes at the end.
enum class ErrorCode {
    invalid_argument,  ///< A call's arguments, or a setting, cannot be right.
    mismatch,          ///< Ranks disagree, on the collective, its root or a block's size.
    peer_lost,         ///< A rank died, fell silent, or left while others needed it.
    timeout,           ///< FARO_TIMEOUT or FARO_INIT_TIMEOUT ran out.
    aborted,           ///< A rank called abort(), or dropped unfinished work.
    out_of_resources,  ///< Memory, descriptors or disk space ran out.
    unsupported,       ///< This build or this machine cannot do it.
    system,            ///< The operating system or a library refused.
};

/// Any failure in faro. what() says what happened, to whom, and what to do about it.
class FARO_API Error : public std::runtime_error {
public:
    /// `message` becomes what(), and `peer` is the rank at fault.
    Error(ErrorCode code, const std::string& message, std::optional<int> peer = std::nullopt)
        : std::runtime_error(message), code_(code), peer_(peer) {}

    /// The kind of failure.
    [[nodiscard]] ErrorCode code() const noexcept { return code_; }

    /// The rank at fault, numbered as in the communicator that threw.
    [[nodiscard]] std::optional<int> peer() const noexcept { return peer_; }

private:
    ErrorCode code_;
    std::optional<int> peer_;
};

}  // namespace faro
