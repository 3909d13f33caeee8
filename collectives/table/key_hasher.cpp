#include "collectives/table/key_hasher.hpp"

#include "collectives/table/key_hash.hpp"
#include "lib/arrow/hash.hpp"

#include <algorithm>

namespace faro::table {
namespace {

using hash::mix, hash::null_value, hash::prime, hash::real_residue, hash::residue, hash::times;

/// The rows that are hashed at a time. Their values fit in the first-level cache.
constexpr std::size_t hashed_rows = 512;

constexpr std::uint64_t power_of_ten(std::int64_t exponent) noexcept {
    constexpr std::uint64_t tenth = (9 * static_cast<__uint128_t>(prime) + 1) / 10;
    static_assert(times(tenth, 10) == 1);
    std::uint64_t result = 1;
    std::uint64_t square = exponent < 0 ? tenth : 10;
    for (auto rest = exponent < 0 ? -exponent : exponent; rest > 0; rest /= 2) {
        if (rest % 2 == 1) result = times(result, square);
        square = times(square, square);
    }
    return result;
}

#if defined(__x86_64__)
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(Loop loop) {
    loop();
}
#endif

/// Runs a loop that the compiler can vectorise, with the widest vectors that pay here.
template <class Loop>
void vectorised(Loop loop) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return with_avx2(loop);
#endif
    loop();
}

using Kind = KeyType::Kind;
using Values = std::array<std::uint64_t, hashed_rows>;

std::uint64_t combine(std::uint64_t hash, std::uint64_t value) noexcept {
    return XXH3_64bits_withSeed(&value, sizeof value, hash);
}

void read(const KeyType& key, const Type& type, const View* view, Rows rows, std::uint64_t* values);

/// The fields are told apart by name, so their order does not matter.
void read_structs(const KeyType& key, const View* view, Rows slots, std::uint64_t* values) {
    std::fill_n(values, slots.count, 0);
    Values inner;
    for (const auto& child : key.children) {
        const auto& field = *child.field;
        read(child, field, view + field.at, slots, inner.data());
        const auto name = XXH3_64bits(field.name.data(), field.name.size());
        for (std::size_t row = 0; row < slots.count; ++row)
            values[row] += combine(name, inner[row]);
    }
}

std::uint64_t hash_list(const KeyType& item, const View* items, Rows rows) {
    Values inner;
    std::uint64_t hash = 0;
    for (std::uint64_t done = 0; done < rows.count; done += hashed_rows) {
        const auto some = rows.part(done, std::min<std::uint64_t>(done + hashed_rows, rows.count));
        read(item, *item.field, items, some, inner.data());
        hash = XXH3_64bits_withSeed(inner.data(), some.count * sizeof(inner[0]), hash);
    }
    return hash;
}

/// Gives a number for each row that depends on its value alone.
void read(const KeyType& key, const Type& type, const View* view, Rows rows,
          std::uint64_t* values) {
    const Rows slots{rows.base + view->offset, rows.count, rows.picks};
    const auto* const items = view->first;
    const auto each = [&](auto value_at) {
        if (view->validity == nullptr) {
            return slots.each([&](auto row, auto slot) { values[row] = value_at(slot); });
        }
        slots.each([&](auto row, auto slot) {
            values[row] = view->valid(slot) ? value_at(slot) : null_value;
        });
    };
    const auto mark_nulls = [&] {
        slots.each([&](auto row, auto slot) {
            if (!view->valid(slot)) values[row] = null_value;
        });
    };

    if (type.layout == ArrayLayout::dictionary || type.layout == ArrayLayout::run_end) {
        const auto& inner = type.children.back();
        if (view[inner.at].length > UINT32_MAX) {
            fail(ErrorCode::unsupported, R"(key "{}" has over 2^32 values in one batch)",
                 key.field->name);
        }
        if (view[inner.at].length == 0) return each([](auto) { return null_value; });
        std::array<std::uint32_t, hashed_rows> picks;
        std::uint64_t last = 0;
        slots.each([&](auto row, auto slot) {
            if (type.layout == ArrayLayout::run_end) last = view->run_at(type, slot, last);
            if (type.layout == ArrayLayout::dictionary && view->valid(slot))
                last = view->index_at(type, slot);
            picks[row] = static_cast<std::uint32_t>(last);
        });
        read(key, inner, view + inner.at, {0, rows.count, picks.data()}, values);
        return mark_nulls();
    }

    const auto real_at = [items](auto zero) {
        return [items](auto slot) { return real_residue(load<decltype(zero)>(items, slot)); };
    };
    switch (key.kind) {
        case Kind::null: return each([](auto) { return null_value; });
        case Kind::structure: read_structs(key, view, slots, values); return mark_nulls();
        case Kind::list:
            return each([&](auto slot) {
                return hash_list(key.children[0], view + 1, list_items(type, view, slot));
            });
        case Kind::interval:
            return each([&](auto slot) -> std::uint64_t {
                const auto parts = interval_parts(view->bytes_at(type, slot));
                return XXH3_64bits(parts.data(), sizeof parts);
            });
        case Kind::bytes:
            return each([&](auto slot) -> std::uint64_t {
                const auto bytes = view->bytes_at(type, slot);
                return hash::of_bytes(bytes.data(), bytes.size());
            });
        case Kind::real:
            if (type.width == 2) return each(real_at(std::uint16_t{}));
            if (type.width == 4) return each(real_at(std::uint32_t{}));
            return each(real_at(std::uint64_t{}));
        default: break;
    }
    if (type.layout == ArrayLayout::boolean)
        return each([&](auto slot) { return std::uint64_t{load_bit(items, slot)}; });
    if (type.width > 8) {
        each([&, is_signed = type.is_signed()](auto slot) {
            return hash::wide_residue(items + slot * type.width, type.width, is_signed);
        });
    } else {
        with_integer(type.width, type.is_signed(), [&](auto zero) {
            const auto value_at = [items](auto slot) {
                return residue(load<decltype(zero)>(items, slot));
            };
            if (view->validity || slots.picks) return each(value_at);
            vectorised([=] {
                for (std::size_t row = 0; row < slots.count; ++row)
                    values[row] = value_at(slots.base + row);
            });
        });
    }
    const auto unit = KeyHasher::unit_of(key);
    for (std::size_t row = 0; unit != 1 && row < rows.count; ++row) {
        if (values[row] != null_value) values[row] = times(values[row], unit);
    }
}

}  // namespace

KeyHasher::KeyHasher(const Type& schema, const Partitioning& partitioning)
    : partitions_(partitioning.partitions) {
    for (const auto& name : partitioning.by) keys_.push_back(KeyType::of_column(schema, name));
    if (!partitioning.partition_column) return;
    const auto& column = find_column(schema, *partitioning.partition_column);
    if (column.layout != ArrayLayout::null && (!column.is_integer() || column.width > 8)) {
        fail(
            ErrorCode::invalid_argument,
            R"(partition_column "{}" is {}, but must be an integer of up to 64 bits; the columns are {})",
            column.name, column.describe(), schema.list_children());
    }
    partition_column_ = &column;
}

void KeyHasher::assign(const View* batch, std::uint64_t first,
                       std::span<std::uint32_t> partitions) const {
    if (partition_column_) return read_partitions(batch, first, partitions);
    Values values;
    for (std::size_t done = 0; done < partitions.size(); done += hashed_rows) {
        const auto hashes =
            partitions.subspan(done, std::min(hashed_rows, partitions.size() - done));
        std::ranges::fill(hashes, hash::start);
        for (const auto& key : keys_) {
            read(key, *key.field, batch + key.field->at, {first + done, hashes.size()},
                 values.data());
            vectorised([hashes, &values] {
                for (std::size_t row = 0; row < hashes.size(); ++row)
                    hashes[row] = mix(hashes[row], values[row]);
            });
        }
        vectorised([hashes, count = static_cast<std::uint32_t>(partitions_)] {
            for (auto& each : hashes) each = hash::partition_of(each, count);
        });
    }
}

std::uint64_t KeyHasher::unit_of(const KeyType& key) noexcept {
    return times(power_of_ten(key.exponent), key.days ? KeyType::day_factor : 1);
}

void KeyHasher::read_partitions(const View* batch, std::uint64_t first,
                                std::span<std::uint32_t> partitions) const {
    const auto& type = *partition_column_;
    const auto view = batch[type.at];
    const auto refuse = [&](const auto& value) {
        fail(ErrorCode::invalid_argument,
             R"(partition_column "{}" holds {}, but there are {} partitions, numbered from 0)",
             type.name, value, partitions_);
    };
    if (view.absent) refuse("null");
    with_integer(type.width, type.is_signed(), [&](auto zero) {
        for (std::size_t row = 0; row < partitions.size(); ++row) {
            const auto slot = view.offset + first + row;
            const auto value = load<decltype(zero)>(view.first, slot);
            if (!view.valid(slot)) refuse("null");
            if (static_cast<std::uint64_t>(value) >= partitions_) refuse(+value);
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is not negative here.
            partitions[row] = static_cast<std::uint32_t>(value);
        }
    });
}

}  // namespace faro::table
