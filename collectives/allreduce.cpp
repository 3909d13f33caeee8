#include "collectives/allreduce.hpp"

#include <algorithm>
#include <cmath>

namespace faro {
namespace {

/// Up to this much from all ranks together, one exchange with more to combine beats two.
constexpr std::size_t most_gathered = 32 * KiB;

/// Bounds the scratch memory.
constexpr std::size_t segment_bytes = 4 * MiB;

template <class T>
T sum(T one, T other) {
    if constexpr (std::is_integral_v<T>) {
        using Unsigned = std::make_unsigned_t<T>;
        return static_cast<T>(static_cast<Unsigned>(one) + static_cast<Unsigned>(other));
    } else {
        return one + other;
    }
}

template <class T>
bool is_nan(T value) {
    if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
    return false;
}

template <class T>
void combine_as(Reduce reduce, std::span<std::byte> result, const std::byte* operand) {
    const auto each = [&](auto combine) {
        auto* into = reinterpret_cast<T*>(result.data());
        const auto* from = reinterpret_cast<const T*>(operand);
        std::transform(into, into + result.size() / sizeof(T), from, into, combine);
    };
    switch (reduce) {
        case Reduce::sum: return each([](T one, T other) { return sum(one, other); });
        case Reduce::min:
            return each([](T one, T other) { return other < one || is_nan(other) ? other : one; });
        case Reduce::max:
            return each([](T one, T other) { return other > one || is_nan(other) ? other : one; });
    }
}

template <class Signed>
auto integer_combiner(const Call& call) {
    return call.number == detail::NumberKind::signed_integer
               ? combine_as<Signed>
               : combine_as<std::make_unsigned_t<Signed>>;
}

auto combiner(const Call& call) {
    if (call.number == detail::NumberKind::floating) {
        return call.element_size == sizeof(float) ? combine_as<float> : combine_as<double>;
    }
    switch (call.element_size) {
        case 1: return integer_combiner<std::int8_t>(call);
        case 2: return integer_combiner<std::int16_t>(call);
        case 4: return integer_combiner<std::int32_t>(call);
        default: return integer_combiner<std::int64_t>(call);
    }
}

void combine_received(const Plan& plan, std::span<std::byte> result) {
    std::ranges::copy(plan.recv.front(), result.begin());
    const auto combine = combiner(plan.call);
    for (const auto operand : std::span(plan.recv).subspan(1)) {
        combine(plan.call.reduce, result, operand.data());
    }
}

}  // namespace

void Allreduce::begin(Plan& plan, const detail::Side& values) {
    rest_ = {static_cast<std::byte*>(const_cast<void*>(values.data)),
             values.size * plan.call.element_size};
    if (rest_.size() > most_gathered / plan.recv.size()) return collect(plan);
    step_ = Step::gather;
    plan.send[0] = rest_;
    receive_into_scratch(plan, rest_.size());
}

bool Allreduce::next(Plan& plan) {
    switch (step_) {
        case Step::gather: combine_received(plan, rest_); return false;
        case Step::collect:
            combine_received(plan, slice(plan, plan.rank));
            step_ = Step::publish;
            plan.call.shape = Shape::common;
            plan.send[0] = slice(plan, plan.rank);
            for (std::size_t rank = 0; rank < plan.recv.size(); ++rank) {
                plan.recv[rank] = slice(plan, rank);
            }
            return true;
        case Step::publish:
            if (rest_.empty()) return false;
            collect(plan);
    }
    return true;
}

void Allreduce::collect(Plan& plan) {
    step_ = Step::collect;
    segment_ = rest_.first(std::min(rest_.size(), segment_bytes));
    rest_ = rest_.subspan(segment_.size());
    plan.call.shape = Shape::personal;
    for (std::size_t rank = 0; rank < plan.send.size(); ++rank) plan.send[rank] = slice(plan, rank);
    receive_into_scratch(plan, slice(plan, plan.rank).size());
}

void Allreduce::receive_into_scratch(Plan& plan, std::size_t bytes_each) {
    const auto bytes = bytes_each * plan.recv.size();
    if (scratch_.size() < bytes) scratch_.resize(bytes);
    for (std::size_t rank = 0; rank < plan.recv.size(); ++rank) {
        plan.recv[rank] = std::span(scratch_).subspan(rank * bytes_each, bytes_each);
    }
    plan.bytes_touched = 2 * bytes;
}

std::span<std::byte> Allreduce::slice(const Plan& plan, std::size_t rank) const {
    const auto size = plan.call.element_size;
    const auto start = [&](std::size_t index) {
        return segment_.size() / size * index / plan.recv.size() * size;
    };
    return segment_.subspan(start(rank), start(rank + 1) - start(rank));
}

}  // namespace faro
