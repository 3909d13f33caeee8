// Making one dictionary of several.
#pragma once

#include "lib/arrow/view.hpp"

#include <deque>
#include <unordered_map>

namespace faro::arrow {

/// Numbers the distinct values of several dictionaries, in the order in which they first come.
class Unifier {
public:
    /// The value's number, and whether it is new. `values` must stay alive until clear().
    [[nodiscard]] std::pair<std::uint64_t, bool> number(const Type& type, const View* values,
                                                        std::uint64_t row);
    void clear() noexcept;

private:
    [[nodiscard]] std::string_view key_of(const Type& type, const View* values, std::uint64_t row);

    std::unordered_map<std::string_view, std::uint64_t> numbers_;
    std::optional<std::uint64_t> null_;
    /// The values that are converted or do not lie in one place, as pieces.
    std::deque<std::string> copies_;
};

}  // namespace faro::arrow
