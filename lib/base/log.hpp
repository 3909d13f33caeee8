// Lines on standard error, for what a user should know but no call can return.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace faro {

/// Spells out control characters, so that text from users and peers cannot forge a line or steer a
/// terminal.
[[nodiscard]] std::string printable(std::string_view text);

enum class LogLevel { off, error, warn, info, debug };

class Log {
public:
    Log() = default;
    Log(LogLevel level, int rank) : level_(level), rank_(rank) {}

    template <class... Args>
    void warn(fmt::format_string<Args...> text, Args&&... args) const {
        write(LogLevel::warn, text, fmt::make_format_args(args...));
    }
    template <class... Args>
    void info(fmt::format_string<Args...> text, Args&&... args) const {
        write(LogLevel::info, text, fmt::make_format_args(args...));
    }
    template <class... Args>
    void debug(fmt::format_string<Args...> text, Args&&... args) const {
        write(LogLevel::debug, text, fmt::make_format_args(args...));
    }

private:
    void write(LogLevel level, fmt::string_view text, fmt::format_args args) const;

    LogLevel level_ = LogLevel::warn;
    int rank_ = -1;
};

}  // namespace faro
