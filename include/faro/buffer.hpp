// Ranges whose memory faro provides. They may outlive their communicator.
#pragma once

#include <faro/error.hpp>
#include <faro/lifetime.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace faro {

class Communicator;
template <class T>
class Received;

/// Memory from Communicator::allocate(), which ranks of the same host read with one plain copy.
template <class T>
class Buffer {
public:
    /// The type of an element.
    using value_type = T;

    /// An empty range.
    Buffer() = default;
    Buffer(Buffer&& other) noexcept
        : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}
    Buffer& operator=(Buffer&& other) noexcept {
        memory_ = std::move(other.memory_);
        size_ = std::exchange(other.size_, 0);
        return *this;
    }

    /// The address of the first element.
    [[nodiscard]] T* data() noexcept FARO_LIFETIME_BOUND { return static_cast<T*>(memory_.get()); }
    [[nodiscard]] const T* data() const noexcept FARO_LIFETIME_BOUND {
        return static_cast<const T*>(memory_.get());
    }
    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    /// Whether there are no elements.
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    /// The start of the range.
    [[nodiscard]] T* begin() noexcept FARO_LIFETIME_BOUND { return data(); }
    /// The end of the range.
    [[nodiscard]] T* end() noexcept FARO_LIFETIME_BOUND { return data() + size_; }
    /// The start of the range, for reading.
    [[nodiscard]] const T* begin() const noexcept FARO_LIFETIME_BOUND { return data(); }
    /// The end of the range, for reading.
    [[nodiscard]] const T* end() const noexcept FARO_LIFETIME_BOUND { return data() + size_; }
    /// One element. `index` is not checked.
    T& operator[](std::size_t index) noexcept FARO_LIFETIME_BOUND { return data()[index]; }
    const T& operator[](std::size_t index) const noexcept FARO_LIFETIME_BOUND {
        return data()[index];
    }

private:
    friend class Communicator;
    friend class Received<T>;
    Buffer(std::shared_ptr<void> memory, std::size_t size)
        : memory_(std::move(memory)), size_(size) {}

    std::shared_ptr<void> memory_;
    std::size_t size_ = 0;
};

/// The result of a collective whose sizes the receiver did not know. It is a contiguous range of
/// every rank's block, back to back in rank order.
///
/// On a temporary Received, values(), counts() and from() return a span that keeps its elements
/// alive, so a range-for loop or an `auto` variable may hold it. A plain std::span keeps nothing.
template <class T>
class Received {
public:
    /// The type of an element.
    using value_type = T;

    /// An empty result, with no ranks.
    Received() = default;

    /// The address of the first element.
    [[nodiscard]] T* data() noexcept FARO_LIFETIME_BOUND { return values_.data(); }
    [[nodiscard]] const T* data() const noexcept FARO_LIFETIME_BOUND { return values_.data(); }
    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return values_.size(); }
    /// Whether there are no elements.
    [[nodiscard]] bool empty() const noexcept { return values_.empty(); }
    /// The start of the range.
    [[nodiscard]] T* begin() noexcept FARO_LIFETIME_BOUND { return data(); }
    /// The end of the range.
    [[nodiscard]] T* end() noexcept FARO_LIFETIME_BOUND { return data() + size(); }
    /// The start of the range, for reading.
    [[nodiscard]] const T* begin() const noexcept FARO_LIFETIME_BOUND { return data(); }
    /// The end of the range, for reading.
    [[nodiscard]] const T* end() const noexcept FARO_LIFETIME_BOUND { return data() + size(); }
    /// One element. `index` is not checked.
    T& operator[](std::size_t index) noexcept FARO_LIFETIME_BOUND { return data()[index]; }
    const T& operator[](std::size_t index) const noexcept FARO_LIFETIME_BOUND {
        return data()[index];
    }

    /// The whole range, as a span.
    [[nodiscard]] std::span<T> values() & noexcept { return values_; }
    [[nodiscard]] std::span<const T> values() const& noexcept { return {data(), size()}; }
    [[nodiscard]] detail::SharedSpan<T> values() && noexcept { return share(values()); }
    [[nodiscard]] detail::SharedSpan<const T> values() const&& noexcept { return share(values()); }

    /// How many elements came from each rank.
    [[nodiscard]] std::span<const std::size_t> counts() const& noexcept { return counts_; }
    [[nodiscard]] detail::SharedSpan<const std::size_t> counts() const&& {
        auto counts = shared_counts();
        return {*counts, counts};
    }

    /// One rank's block.
    [[nodiscard]] std::span<T> from(int rank) & { return block(values(), rank); }
    [[nodiscard]] std::span<const T> from(int rank) const& { return block(values(), rank); }
    [[nodiscard]] detail::SharedSpan<T> from(int rank) && { return share(from(rank)); }
    [[nodiscard]] detail::SharedSpan<const T> from(int rank) const&& { return share(from(rank)); }

private:
    friend class Communicator;

    /// A deleter for the values that also holds a copy of the counts.
    struct ValuesAndCounts {
        std::shared_ptr<void> values;
        std::shared_ptr<const std::vector<std::size_t>> counts;
        void operator()(void* /*memory*/) const noexcept {}
    };

    /// A copy of the counts that lasts at least as long as this object, which may live on after a
    /// std::move. The class's layout is fixed, so the deleter of the values holds the copy.
    [[nodiscard]] std::shared_ptr<const std::vector<std::size_t>> shared_counts() const {
        auto& memory = values_.memory_;
        if (const auto* both = std::get_deleter<ValuesAndCounts>(memory)) return both->counts;
        auto counts = std::make_shared<const std::vector<std::size_t>>(counts_);
        memory = std::shared_ptr<void>(memory.get(), ValuesAndCounts{memory, counts});
        return counts;
    }

    template <class Element>
    [[nodiscard]] detail::SharedSpan<Element> share(std::span<Element> part) const noexcept {
        return {part, values_.memory_};
    }

    template <class Span>
    [[nodiscard]] Span block(Span all, int rank) const {
        const auto index = static_cast<std::size_t>(rank);
        if (index >= counts_.size()) {
            throw Error(ErrorCode::invalid_argument, "Received::from: rank is " +
                                                         std::to_string(rank) + ", but there are " +
                                                         std::to_string(counts_.size()) + " ranks");
        }
        return all.subspan(offsets_[index], counts_[index]);
    }

    // Programs compile these members in, and may pass a Received to code built with another
    // release.
    mutable Buffer<T> values_;
    std::vector<std::size_t> counts_;
    std::vector<std::size_t> offsets_;
};

}  // namespace faro
