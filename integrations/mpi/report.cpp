#include "integrations/mpi/report.hpp"

#include <faro/error.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace faro::dropin {
namespace {

/// The drop-in sees only libfaro's interface, which has no log. It must also speak when faro could
/// not start, perhaps because of this very variable, so a bad value counts as the default.
bool wanted(Level level) {
    const char* value = std::getenv("FARO_LOG");
    std::string word;
    for (const unsigned char letter : std::string_view(value != nullptr ? value : "")) {
        if (std::isspace(letter) == 0) word += static_cast<char>(std::tolower(letter));
    }
    if (word == "off") return false;
    if (word == "error") return level == Level::error;
    return level != Level::info || word == "info" || word == "debug";
}

}  // namespace

void check(int code) {
    if (code == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
    int length = 0;
    PMPI_Error_string(code, text.data(), &length);
    throw MpiError(code, fmt::format("MPI refused: {}", text.data()));
}

int current_error_code() noexcept {
    try {
        throw;
    } catch (const MpiError& error) {
        return error.code();
    } catch (const Error& error) {
        switch (error.code()) {
            case ErrorCode::invalid_argument: return MPI_ERR_ARG;
            case ErrorCode::mismatch: return MPI_ERR_TRUNCATE;
            case ErrorCode::out_of_resources: return MPI_ERR_NO_MEM;
            default: return MPI_ERR_OTHER;
        }
    } catch (const std::bad_alloc&) {
        return MPI_ERR_NO_MEM;
    } catch (...) {
        return MPI_ERR_OTHER;
    }
}

void report(Level level, std::string_view text) {
    if (!wanted(level)) return;
    constexpr std::array names{"error", "warning", "info"};
    int rank = 0;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    auto line =
        fmt::format("faro rank {}: {}: {}", rank, names.at(static_cast<std::size_t>(level)), text);
    // A setting's value may be quoted here, and must not forge a line or steer a terminal.
    std::ranges::replace_if(
        line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
    line += '\n';
    static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace faro::dropin
