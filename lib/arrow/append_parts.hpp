// The parts of append() that its two halves share: copying values, and converting them.
#pragma once

#include "lib/arrow/append.hpp"

namespace faro::arrow {

/// Only concatenation appends nulls that no array holds, so this supports no ChunkedSink.
void append_nulls(const Type& type, std::uint64_t count, Output* out);

/// A collector of the child rows that a parent's rows refer to. It appends them in bulk.
class Picker {
public:
    Picker(const Type& type, const View* view, Output* out) noexcept
        : type_(type), view_(view), out_(out), rows_(out->extent.rows) {}

    /// The child's rows in the piece, with those that are yet to be appended.
    [[nodiscard]] std::uint64_t rows() const noexcept { return rows_; }

    void add(std::uint64_t first, std::uint64_t count) {
        if (count == 0) return;
        if (first > view_->length || count > view_->length - first) throw Malformed(type_);
        if (first != range_.base + range_.count) {
            end_range();
            range_.base = first;
        }
        range_.count += count;
        rows_ += count;
    }

    void add_nulls(std::uint64_t count) {
        finish();
        append_nulls(type_, count, out_);
        rows_ += count;
    }

    void finish() {
        end_range();
        flush();
    }

private:
    /// A longer range gets its own call of append().
    static constexpr std::uint64_t longest_picked = 32;

    void end_range() {
        const auto range = std::exchange(range_, {});
        if (range.count > longest_picked || range.base + range.count > UINT32_MAX) {
            flush();
            return append(type_, view_, range, out_);
        }
        if (picked_ + range.count > picks_.size()) flush();
        range.each([&](auto, auto row) { picks_[picked_++] = static_cast<std::uint32_t>(row); });
    }

    void flush() { append(type_, view_, {0, std::exchange(picked_, 0), picks_.data()}, out_); }

    const Type& type_;
    const View* view_;
    Output* out_;
    std::uint64_t rows_;
    Rows range_;
    std::size_t picked_ = 0;
    std::array<std::uint32_t, 256> picks_;
};

/// Appends `number(index)` for each of `count`. `number` is called even if nothing is written.
template <class Number>
void put_numbers(BufferWriter& writer, std::size_t width, std::uint64_t count, Number number) {
    auto* const target = writer ? writer.claim(count * width) : nullptr;
    with_unsigned(width, [&](auto zero) {
        for (std::uint64_t index = 0; index < count; ++index) {
            const auto value = static_cast<decltype(zero)>(number(index));
            if (target) store(target, index, value);
        }
    });
}

/// Appends the validity of `slots` of `view`. The caller counts the rows afterwards.
void append_validity(const View& view, Rows slots, Output& out);

/// append() for some slots of a view that has a Conversion. It supports no ChunkedSink.
void append_converted(const Type& type, const View* view, Rows slots, Output* out);

}  // namespace faro::arrow
