#include "perf/report.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cerrno>
#include <cstdio>
#include <sstream>
#include <system_error>

namespace faro::perf {
namespace {

using Json = nlohmann::ordered_json;

double gigabytes_per_second(double bytes, const Timing& timing) {
    return bytes / timing.microseconds / 1e3;
}

void print_line(const std::string& line) {
    if (std::puts(line.c_str()) < 0 || std::fflush(stdout) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write the results");
    }
}

const char* block_name(const Plan& plan) {
    if (plan.benchmark.kind == Kind::table) return "row";
    return plan.benchmark.kind == Kind::shuffle ? "record" : "count";
}

std::string wrong_column(const Plan& plan, const Timing& timing) {
    return plan.check ? std::to_string(timing.wrong) : "N/A";
}

Json to_json(const Plan& plan, const Volume& volume, const Timing& timing) {
    return {{"time_us", timing.microseconds},
            {"algbw", gigabytes_per_second(volume.algorithm, timing)},
            {"busbw", gigabytes_per_second(volume.bus, timing)},
            {"wrong", plan.check ? Json(timing.wrong) : Json()}};
}

}  // namespace

void print_heading(const Heading& heading) {
    const Plan& plan = heading.plan;
    print_line(fmt::format("# {}{} on {} rank{}{}{}", plan.benchmark.name,
                           plan.strings                ? " (with strings)"
                           : plan.pattern == "uniform" ? ""
                                                       : " (" + plan.pattern + ")",
                           heading.ranks, heading.ranks == 1 ? "" : "s",
                           plan.shared_buffers     ? ", shared buffers"
                           : plan.memory == "cuda" ? ", GPU memory"
                                                   : "",
                           heading.peer.empty() ? "" : ", against " + heading.peer));
    std::istringstream paths(heading.paths);
    for (std::string line; std::getline(paths, line);) print_line("# " + line);

    constexpr std::string_view columns = "#{:>11} {:>11} {:>11} {:>8} {:>8} {:>7}";
    auto names = fmt::format(columns, "size", block_name(plan), "time", "algbw", "busbw", "#wrong");
    auto units = fmt::format(columns, "(B)", "(B)", "(us)", "(GB/s)", "(GB/s)", "(B)");
    if (!heading.peer.empty()) {
        names += fmt::format(" {:>11} {:>7} {:>9}", plan.peer() + "-time", "#wrong", "speed-up");
        units += fmt::format(" {:>11} {:>7}", "(us)", "(B)");
    }
    print_line(names);
    print_line(units);
}

void print_row(const Plan& plan, const Row& row) {
    auto line =
        fmt::format("{:>12} {:>11} {:>11.2f} {:>8.2f} {:>8.2f} {:>7}", row.size, row.volume.block,
                    row.faro.microseconds, gigabytes_per_second(row.volume.algorithm, row.faro),
                    gigabytes_per_second(row.volume.bus, row.faro), wrong_column(plan, row.faro));
    if (row.peer) {
        line += fmt::format(" {:>11.2f} {:>7} {:>9.2f}", row.peer->microseconds,
                            wrong_column(plan, *row.peer),
                            row.peer->microseconds / row.faro.microseconds);
    }
    print_line(line);
    if (row.statistics.empty()) return;
    std::string counts = "#";
    for (const auto& [name, count] : row.statistics) counts += fmt::format(" {}={}", name, count);
    print_line(counts);
}

void print_json(const Heading& heading, std::span<const Row> rows) {
    const Plan& plan = heading.plan;
    Json report{{"benchmark", plan.benchmark.name},
                {"pattern", plan.pattern},
                {"ranks", heading.ranks},
                {"shared_buffers", plan.shared_buffers},
                {"memory", plan.memory},
                {"paths", heading.paths}};
    if (plan.benchmark.kind == Kind::table) report["strings"] = plan.strings;
    if (!heading.peer.empty()) report[plan.peer()] = heading.peer;
    for (const Row& row : rows) {
        Json result{
            {"size", row.size}, {block_name(plan), row.volume.block}, {"iterations", row.rounds}};
        result.update(to_json(plan, row.volume, row.faro));
        if (row.peer) {
            result[plan.peer()] = to_json(plan, row.volume, *row.peer);
            result["speedup"] = row.peer->microseconds / row.faro.microseconds;
        }
        if (!row.statistics.empty()) result["statistics"] = row.statistics;
        report["results"].push_back(std::move(result));
    }
    print_line(report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace faro::perf
