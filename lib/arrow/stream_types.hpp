// Numbering the different types that streams have.
#pragma once

#include "lib/arrow/type.hpp"

#include <deque>
#include <unordered_map>

namespace faro::arrow {

/// The distinct types of some streams, and the schema that they settle to. Not thread-safe.
class StreamTypes {
public:
    /// The number of the types that have this one's storage_key(). Records the values noted in it.
    std::size_t add(const Type& type);

    /// By number. They have no metadata of the whole, and stay where they are.
    [[nodiscard]] const std::deque<Type>& types() const noexcept { return types_; }

    /// merge(), for schemas that were merged from the types. An error names two of the types,
    /// rather than a wider one that no stream has.
    [[nodiscard]] Type merge(const Type& first, const Type& second) const;

private:
    std::deque<Type> types_;
    std::unordered_map<std::string, std::size_t> numbers_;
};

}  // namespace faro::arrow
