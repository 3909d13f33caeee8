// Assertions about the faro::Error that a call throws.
//
//   EXPECT_THAT(error_of([&] { comm.broadcast(values, 9); }),
//               Is(ErrorCode::invalid_argument, "root.* 9"));
#pragma once

#include <faro/error.hpp>

#include <gmock/gmock.h>

#include <functional>

namespace faro {
void PrintTo(ErrorCode code, std::ostream* stream);
void PrintTo(const Error& error, std::ostream* stream);
}  // namespace faro

namespace faro::test {

/// What `call` threw, if anything.
[[nodiscard]] std::optional<Error> error_of(const std::function<void()>& call);

/// An error with this code, whose message contains the extended regular expression `pattern`, and
/// that blames `peer` if one is given.
[[nodiscard]] testing::Matcher<const std::optional<Error>&> Is(
    ErrorCode code, const std::string& pattern = ".", std::optional<int> peer = std::nullopt);

}  // namespace faro::test
