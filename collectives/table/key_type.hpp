// What the values of a key column mean, apart from how they are stored.
#pragma once

#include "collectives/table/partitioning.hpp"

namespace faro::table {

/// A key column, or a field inside one.
struct KeyType {
    enum class Kind : std::uint8_t {
        null,
        /// Also booleans and decimals.
        integer,
        real,
        /// Dates and timestamps.
        instant,
        /// Also times of day.
        duration,
        bytes,
        interval,
        list,
        structure,
    };

    /// Throws for a column that is not there, or cannot be a key. `schema` must outlive the result.
    [[nodiscard]] static KeyType of_column(const Type& schema, const std::string& name);

    /// A type that can express the values of both, or nothing if no two of them can be equal. Its
    /// fields are in the order of `one`.
    [[nodiscard]] static std::optional<KeyType> common(const KeyType& one, const KeyType& other);

    /// The element of a list, or the field of a struct, that matches `other`'s child `index`.
    [[nodiscard]] const KeyType* child_like(const KeyType& other, std::size_t index) const noexcept;

    [[nodiscard]] bool has_reals() const noexcept;

    /// With its dictionary or run-end encoding, if it has one.
    const Type* field = nullptr;
    Kind kind = Kind::null;
    /// One unit of a stored integer is ten to this power. Times are counted in nanoseconds.
    std::int64_t exponent = 0;
    /// The unit is a day, and so `day_factor` times what `exponent` says.
    bool days = false;
    std::vector<KeyType> children{};

    static constexpr std::uint64_t day_factor = 864;
};

/// An interval's months, days and nanoseconds, which do not convert into each other.
[[nodiscard]] std::array<std::int64_t, 3> interval_parts(ByteView value) noexcept;

/// The child's rows in a valid slot of a list of any layout. Throws Malformed.
[[nodiscard]] Rows list_items(const Type& type, const View* view, std::uint64_t slot);

}  // namespace faro::table
