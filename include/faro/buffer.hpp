// Ranges whose memory faro provides. They may outlive their communicator.
#pragma once

#include <faro/error.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace faro {

class Communicator;

/// Memory from Communicator::allocate(), which ranks of the same host read with one plain copy.
template <class T>
class Buffer {
public:
    using value_type = T;

    Buffer() = default;
    Buffer(Buffer&& other) noexcept
        : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}
    Buffer& operator=(Buffer&& other) noexcept {
        memory_ = std::move(other.memory_);
        size_ = std::exchange(other.size_, 0);
        return *this;
    }

    [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.get()); }
    [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    [[nodiscard]] T* begin() noexcept { return data(); }
    [[nodiscard]] T* end() noexcept { return data() + size_; }
    [[nodiscard]] const T* begin() const noexcept { return data(); }
    [[nodiscard]] const T* end() const noexcept { return data() + size_; }
    T& operator[](std::size_t index) noexcept { return data()[index]; }
    const T& operator[](std::size_t index) const noexcept { return data()[index]; }

private:
    friend class Communicator;
    Buffer(std::shared_ptr<void> memory, std::size_t size)
        : memory_(std::move(memory)), size_(size) {}

    std::shared_ptr<void> memory_;
    std::size_t size_ = 0;
};

/// The result of a collective whose sizes the receiver did not know.
template <class T>
class Received {
public:
    Received() = default;

    /// Every rank's block, back to back in rank order.
    [[nodiscard]] std::span<T> values() noexcept { return values_; }
    [[nodiscard]] std::span<const T> values() const noexcept { return values_; }

    /// How many elements came from each rank.
    [[nodiscard]] std::span<const std::size_t> counts() const noexcept { return counts_; }

    [[nodiscard]] std::span<T> from(int rank) { return block(values(), rank); }
    [[nodiscard]] std::span<const T> from(int rank) const { return block(values(), rank); }

private:
    friend class Communicator;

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

    Buffer<T> values_;
    std::vector<std::size_t> counts_;
    std::vector<std::size_t> offsets_;
};

}  // namespace faro
