#include "lib/base/log.hpp"

#include <unistd.h>

#include <array>
#include <string>

namespace faro {

void Log::write(LogLevel level, fmt::string_view text, fmt::format_args args) const {
    if (level > level_) return;
    constexpr std::array names{"", "error", "warning", "info", "debug"};
    std::string line = rank_ < 0 ? "faro" : fmt::format("faro rank {}", rank_);
    line += fmt::format(": {}: ", names.at(static_cast<std::size_t>(level)));
    // Text from users and peers must not forge a line or steer a terminal.
    for (const char letter : fmt::vformat(text, args)) {
        const auto code = static_cast<unsigned char>(letter);
        line +=
            code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
    }
    line += '\n';
    // One write, so that the lines of different ranks do not mix.
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace faro
