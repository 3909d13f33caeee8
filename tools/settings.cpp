// `faro settings`.
#include "lib/base/settings.hpp"

#include "lib/base/error.hpp"
#include "tools/commands.hpp"

namespace faro {

int settings_command() {
    for (const auto& setting : settings_table()) {
        const auto preset = setting.preset.empty() ? setting.unset : setting.preset;
        auto value = environment(setting.variable);
        if (value && setting.variable == "FARO_TOKEN") value = "(hidden)";
        if (value) {
            fmt::print("{}={}\n", setting.variable, *value);
        } else {
            fmt::print("{} is not set\n", setting.variable);
        }
        fmt::print("    {}.\n    Default: {}\n", setting.meaning, preset);
    }
    // Complaints about bad values and unknown names come last, where they are seen.
    if (std::fflush(stdout) != 0) fail_system("write the settings");
    static_cast<void>(Settings::load());
    return 0;
}

}  // namespace faro
