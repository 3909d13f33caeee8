#include "tools/doctor/report.hpp"

#include "lib/base/error.hpp"
#include "tools/text.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace faro::doctor {
namespace {

using Json = nlohmann::ordered_json;

/// For JSON, and to catch the eye.
struct Names {
    const char* plain;
    const char* loud;
};
Names names_of(Status status) {
    constexpr std::array<Names, 3> names{{{"ok", "ok"}, {"warning", "WARN"}, {"failure", "FAIL"}}};
    return names.at(static_cast<std::size_t>(status));
}
Names names_of(Link::Verdict verdict) {
    constexpr std::array<Names, 3> names{{{"ok", "ok"}, {"slow", "SLOW"}, {"broken", "BROKEN"}}};
    return names.at(static_cast<std::size_t>(verdict));
}

const std::string& host_of(const Report& report, int rank) {
    return std::ranges::find_if(
               report.hosts,
               [&](const HostReport& host) { return std::ranges::binary_search(host.ranks, rank); })
        ->name;
}

std::string host_text(const HostReport& host) {
    std::vector<Row> rows;
    for (const auto& finding : host.findings) {
        rows.push_back({"", names_of(finding.status).loud, finding.check, finding.text});
        if (!finding.remedy.empty()) rows.push_back({"", "", "", "remedy: " + finding.remedy});
    }
    return printable(host.name) + (host.ranks.empty() ? "" : ": " + name_ranks(host.ranks)) + '\n' +
           format_table(rows) + '\n';
}

std::string links_text(const Report& report) {
    std::vector<Row> rows{{"", "", "from", "to", "path", "latency", "there", "back"}};
    std::vector<Row> notes;
    const auto name = [&](int rank) { return fmt::format("{} ({})", rank, host_of(report, rank)); };
    for (const auto& [reading, verdict, problem, remedy] : report.links) {
        const auto [one, other] = reading.ranks;
        const auto shown = [](std::uint64_t number, auto format) {
            return number > 0 ? format(number) : "-";
        };
        rows.push_back({"", names_of(verdict).loud, name(one), name(other),
                        reading.path.empty() ? "-" : reading.path,
                        shown(reading.latency_nanoseconds, format_latency),
                        shown(reading.bytes_per_second[0], format_rate),
                        shown(reading.bytes_per_second[1], format_rate)});
        const Row reason{"", fmt::format("{} because {}", reading.path, reading.why_path)};
        if (!reading.path.empty() && std::ranges::count(notes, reason) == 0) {
            notes.insert(notes.begin(), reason);
        }
        if (verdict == Link::Verdict::ok) continue;
        notes.push_back({"", fmt::format("{} to {} is {}: {}", name(one), name(other),
                                         names_of(verdict).plain, problem)});
        notes.push_back({"", "  remedy: " + remedy});
    }
    return "Links\n" + format_table(rows) + '\n' + format_table(notes) + '\n';
}

Json text_or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

Json number_or_null(std::uint64_t number) {
    return number == 0 ? Json() : Json(number);
}

}  // namespace

int Report::count(Status status) const {
    auto total = std::ranges::count_if(links, [&](const Link& link) {
        return static_cast<int>(link.verdict) == static_cast<int>(status);
    });
    for (const auto& host : hosts)
        total += std::ranges::count(host.findings, status, &Finding::status);
    return static_cast<int>(total);
}

std::string Report::text() const {
    std::string text;
    for (const auto& host : hosts) text += host_text(host);
    if (!links.empty()) text += links_text(*this);
    const auto counted = [&](Status status) {
        const int number = count(status);
        return fmt::format("{} {}{}", number, names_of(status).plain, number == 1 ? "" : "s");
    };
    return text + fmt::format("{}, {}: a job {}.\n", counted(Status::failure),
                              counted(Status::warning),
                              count(Status::failure) == 0 ? "can run" : "could not run");
}

std::string Report::json() const {
    Json json{{"ok", count(Status::failure) == 0},
              {"failures", count(Status::failure)},
              {"warnings", count(Status::warning)},
              {"hosts", Json::array()},
              {"links", Json::array()}};
    for (const auto& host : hosts) {
        auto checks = Json::array();
        for (const auto& finding : host.findings) {
            checks.push_back({{"check", finding.check},
                              {"status", names_of(finding.status).plain},
                              {"text", finding.text},
                              {"remedy", text_or_null(finding.remedy)}});
        }
        json["hosts"].push_back({{"name", host.name}, {"ranks", host.ranks}, {"checks", checks}});
    }
    for (const auto& [reading, verdict, problem, remedy] : links) {
        const auto [one, other] = reading.ranks;
        json["links"].push_back(
            {{"ranks", reading.ranks},
             {"hosts", Json::array({host_of(*this, one), host_of(*this, other)})},
             {"status", names_of(verdict).plain},
             {"path", text_or_null(reading.path)},
             {"why_path", text_or_null(reading.why_path)},
             {"latency_nanoseconds", number_or_null(reading.latency_nanoseconds)},
             {"bytes_per_second", Json::array({number_or_null(reading.bytes_per_second[0]),
                                               number_or_null(reading.bytes_per_second[1])})},
             {"wrong_bytes", reading.wrong_bytes},
             {"problem", text_or_null(problem)},
             {"remedy", text_or_null(remedy)}});
    }
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace faro::doctor
