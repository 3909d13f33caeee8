#include "lib/base/settings.hpp"

#include "lib/base/error.hpp"
#include "lib/base/once.hpp"
#include "lib/base/spelling.hpp"
#include "lib/base/units.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace faro {

struct Options::Values {
    std::vector<std::pair<const Setting*, std::string>> overrides;
    std::function<void()> on_wait;
};

namespace {

constexpr std::string_view variable_prefix = "FARO_";

template <auto Member>
bool set_text(std::string_view text, Settings& settings) {
    settings.*Member = trim(text);
    return true;
}

/// Keeps the blanks at either end, which may belong to a directory's name.
bool set_spill_directory(std::string_view text, Settings& settings) {
    settings.spill_directory = trim(text).empty() ? "" : text;
    return true;
}

template <auto Member, int Least>
bool set_int(std::string_view text, Settings& settings) {
    settings.*Member = parse_int(text);
    return settings.*Member >= Least;
}

template <auto Member>
bool set_duration(std::string_view text, Settings& settings) {
    const auto word = lowercase(trim(text));
    const bool endless = word == "none" || word == "never" || word == "off" || word == "inf";
    settings.*Member = endless ? forever : parse_duration(text).value_or(0s);
    return settings.*Member > 0s;
}

template <auto Member>
bool set_bytes(std::string_view text, Settings& settings) {
    settings.*Member = parse_bytes(text);
    return settings.*Member > 0U;
}

bool set_transports(std::string_view text, Settings& settings) {
    settings.transports = {};
    const auto names = split_list(lowercase(text));
    for (const auto& name : names) {
        const auto* found = std::ranges::find(path_names, name);
        if (found == path_names.end()) return false;
        settings.transports.add(static_cast<Path>(found - path_names.begin()));
    }
    return !names.empty();
}

bool set_interfaces(std::string_view text, Settings& settings) {
    settings.interfaces = split_list(text);
    return !settings.interfaces.empty();
}

bool set_log_level(std::string_view text, Settings& settings) {
    const auto level = parse_log_level(text);
    if (level) settings.log = *level;
    return level.has_value();
}

bool set_reduce_order(std::string_view text, Settings& settings) {
    const auto word = lowercase(trim(text));
    settings.any_reduce_order = word == "any";
    return word == "any" || word == "rank";
}

bool set_gpu_direct(std::string_view text, Settings& settings) {
    const auto word = lowercase(trim(text));
    settings.gpu_direct = word == "auto";
    return word == "auto" || word == "off";
}

bool set_compression(std::string_view text, Settings& settings) {
    constexpr std::array<std::string_view, 4> names{"auto", "none", "lz4", "zstd"};
    const auto* found = std::ranges::find(names, lowercase(trim(text)));
    if (found == names.end()) return false;
    settings.compression = static_cast<Compression>(found - names.begin());
    return true;
}

/// For a setting that the MPI drop-in reads and checks.
bool accept_any(std::string_view /*text*/, Settings& /*settings*/) {
    return true;
}

constexpr std::string_view a_duration = "a time above zero, such as 90s, 250ms or 2min, or none";

constexpr std::array table{
    Setting{"FARO_STORE", "", "none", "Address of the store that rank 0 serves, to join by hand",
            "host:port", set_text<&Settings::store>},
    Setting{"FARO_RANK", "", "none", "This process's rank, to join by hand",
            "a whole number from 0", set_int<&Settings::rank, 0>},
    Setting{"FARO_SIZE", "", "none", "The number of ranks, to join by hand",
            "a whole number from 1", set_int<&Settings::size, 1>},
    Setting{"FARO_TOKEN", "", "random, shared through the launcher",
            "The job's secret. Joining by hand on any address but loopback needs one", "text",
            set_text<&Settings::token>},
    Setting{"FARO_INIT_TIMEOUT", "300s", "", "How long start-up waits for all ranks", a_duration,
            set_duration<&Settings::init_timeout>},
    Setting{"FARO_PEER_TIMEOUT", "60s", "",
            "Silence after which a peer counts as lost. A busy peer is not silent", a_duration,
            set_duration<&Settings::peer_timeout>},
    Setting{"FARO_TIMEOUT", "none", "", "Deadline for one collective, send or receive", a_duration,
            set_duration<&Settings::timeout>},
    Setting{"FARO_LATE_WARNING", "60s", "", "Wait after which a warning names the late ranks",
            a_duration, set_duration<&Settings::late_warning>},
    Setting{"FARO_TRANSPORTS", "shm,ucx,tcp,nccl", "",
            "Allowed paths. ucx or tcp alone forces that path everywhere",
            "a list of shm, ucx, tcp and nccl", set_transports},
    Setting{"FARO_INTERFACE", "", "those that reach the peers", "Network interfaces to use",
            "a list of interface names, such as eth0,eth1", set_interfaces},
    Setting{"FARO_REDUCE_ORDER", "rank", "",
            "The order in which floats are combined. any is faster between hosts", "rank or any",
            set_reduce_order},
    Setting{"FARO_MPI_EXCLUDE", "", "none", "MPI functions that the drop-in leaves to MPI",
            "a list of names, such as MPI_Bcast,MPI_Iallreduce", accept_any},
    Setting{"FARO_MEMORY_LIMIT", "",
            "its share of a quarter of what the host, cgroup and ulimit allow",
            "Memory for all of a rank's shuffles", "a size above zero, such as 256MiB or 1.5GB",
            set_bytes<&Settings::memory_limit>},
    Setting{"FARO_DEVICE_MEMORY_LIMIT", "", "its share of a quarter of the GPU's memory",
            "GPU memory for all of a rank's shuffles", "a size above zero, such as 256MiB or 1.5GB",
            set_bytes<&Settings::device_memory_limit>},
    Setting{"FARO_GPU_DIRECT", "auto", "",
            "Whether shuffles send from GPU to GPU. With off, they go through host memory",
            "auto or off", set_gpu_direct},
    Setting{"FARO_SPILL_DIR", "", "a temporary directory that is on a disk",
            "Where shuffles spill what does not fit", "directories, such as /mnt/a,/mnt/b",
            set_spill_directory},
    Setting{"FARO_COMPRESSION", "auto", "",
            "How shuffles compress what crosses a network and what spills",
            "auto, none, lz4 or zstd", set_compression},
    Setting{"FARO_LOG", "warn", "", "What is written to standard error",
            "off, error, warn, info or debug", set_log_level},
    Setting{"FARO_TRACE", "", "none", "A file for Perfetto. Each rank adds its number to the name",
            "a path, such as trace.json", set_text<&Settings::trace>},
};

std::string option_name(std::string_view variable) {
    auto name = lowercase(trim(variable));
    return name.starts_with(lowercase(variable_prefix)) ? name.substr(variable_prefix.size())
                                                        : name;
}

const Setting& nearest_setting(std::string_view name) {
    return *std::ranges::min_element(table, {}, [wanted = option_name(name)](const Setting& row) {
        return edit_distance(option_name(row.variable), wanted);
    });
}

void apply(const Setting& setting, std::string_view text, Settings& settings) {
    if (!setting.parse(text, settings)) {
        fail(ErrorCode::invalid_argument, "{} is \"{}\", but must be {}", setting.variable, text,
             setting.expected);
    }
}

void warn_of_unknown_variables(const Log& log) {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        std::string_view name(*entry);
        name = name.substr(0, name.find('='));
        if (!name.starts_with(variable_prefix)) continue;
        if (const auto nearest = nearest_setting(name).variable; nearest != name) {
            log.warn("{} is not a setting, and is ignored; did you mean {}?", name, nearest);
        }
    }
}

}  // namespace

std::span<const Setting> settings_table() {
    return table;
}

Settings Settings::load(const Options& options) {
    const auto given = options.values_ ? *options.values_ : Options::Values{};
    Settings settings;
    for (const auto& setting : table) {
        const char* variable = std::getenv(std::string(setting.variable).c_str());
        std::string text(variable != nullptr && !trim(variable).empty() ? variable
                                                                        : setting.preset);
        for (const auto& [overridden, value] : given.overrides) {
            if (overridden == &setting) text = value;
        }
        if (!text.empty()) apply(setting, text, settings);
    }
    settings.on_wait = given.on_wait;
    static Once warned;
    warned.run([&] { warn_of_unknown_variables(Log(settings.log, -1)); });
    return settings;
}

Options& Options::set(std::string_view name, std::string_view value) {
    const auto& setting = nearest_setting(name);
    if (option_name(setting.variable) != option_name(name)) {
        fail(ErrorCode::invalid_argument, "\"{}\" is not a setting; did you mean \"{}\"?", name,
             option_name(setting.variable));
    }
    Settings trial;
    apply(setting, value, trial);
    auto values = std::make_shared<Values>(values_ ? *values_ : Values{});
    values->overrides.emplace_back(&setting, value);
    values_ = std::move(values);
    return *this;
}

Options& Options::on_wait(std::function<void()> hook) {
    auto values = std::make_shared<Values>(values_ ? *values_ : Values{});
    values->on_wait = std::move(hook);
    values_ = std::move(values);
    return *this;
}

}  // namespace faro
