#include "lib/base/log.hpp"

#include <unistd.h>

#include <array>
#include <string>

namespace faro {

std::string printable(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        const auto code = static_cast<unsigned char>(letter);
        safe +=
            code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
    }
    return safe;
}

void Log::write(LogLevel level, std::string_view text) const {
    constexpr std::array names{"", "error", "warning", "info", "debug"};
    std::string line = rank_ < 0 ? "faro" : fmt::format("faro rank {}", rank_);
    line += fmt::format(": {}: ", names.at(static_cast<std::size_t>(level)));
    line += printable(text) + '\n';
    // One write, so that the lines of different ranks do not mix.
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace faro
