// Every setting: its name, default and meaning, and the value in force.
#pragma once

#include <faro/options.hpp>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "lib/base/path.hpp"
#include "lib/base/units.hpp"

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace faro {

/// FARO_COMPRESSION.
enum class Compression : std::uint8_t { automatic, none, lz4, zstd };

struct Settings {
    /// Reads the environment, then `options`. Throws invalid_argument for a bad value, and warns
    /// of unknown FARO_ variables.
    [[nodiscard]] static Settings load(const Options& options = {});

    std::string store;
    std::optional<int> rank;
    std::optional<int> size;
    std::string token;
    Duration init_timeout{};
    Duration peer_timeout{};
    Duration timeout = forever;
    Duration late_warning{};
    PathSet transports;
    std::vector<std::string> interfaces;
    bool any_reduce_order = false;
    std::optional<std::size_t> memory_limit;
    std::optional<std::size_t> device_memory_limit;
    bool gpu_direct = true;
    std::string spill_directory;
    Compression compression = Compression::automatic;
    LogLevel log = LogLevel::warn;
    std::string trace;
    std::function<void()> on_wait;
};

struct Setting {
    std::string_view variable;
    /// The default as it would be typed, or empty if `unset` describes it.
    std::string_view preset;
    std::string_view unset;
    std::string_view meaning;
    /// A description of the valid values, for the error about a bad one.
    std::string_view expected;
    bool (*parse)(std::string_view text, Settings& settings);
};

[[nodiscard]] std::span<const Setting> settings_table();

}  // namespace faro
