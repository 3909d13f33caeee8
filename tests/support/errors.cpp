#include "tests/support/errors.hpp"

#include <array>

namespace faro {

void PrintTo(ErrorCode code, std::ostream* stream) {
    constexpr std::array names{"invalid_argument", "mismatch",         "peer_lost",   "timeout",
                               "aborted",          "out_of_resources", "unsupported", "system"};
    *stream << names.at(static_cast<std::size_t>(code));
}

void PrintTo(const Error& error, std::ostream* stream) {
    PrintTo(error.code(), stream);
    if (error.peer()) *stream << " blaming rank " << *error.peer();
    *stream << ": " << error.what();
}

}  // namespace faro

namespace faro::test {
namespace {

struct ErrorMatcher {
    using is_gtest_matcher = void;

    bool MatchAndExplain(const std::optional<Error>& error, std::ostream* /*stream*/) const {
        return error && error->code() == wanted.code() &&
               (!wanted.peer() || error->peer() == wanted.peer()) &&
               testing::Value(error->what(), testing::ContainsRegex(wanted.what()));
    }
    void DescribeTo(std::ostream* stream) const { PrintTo(wanted, stream); }
    void DescribeNegationTo(std::ostream* stream) const { PrintTo(wanted, &(*stream << "not ")); }

    Error wanted;
};

}  // namespace

std::optional<Error> error_of(const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& error) {
        return error;
    }
    return std::nullopt;
}

testing::Matcher<const std::optional<Error>&> Is(ErrorCode code, const std::string& pattern,
                                                 std::optional<int> peer) {
    return ErrorMatcher{Error(code, pattern, peer)};
}

}  // namespace faro::test
