// A pipe between this process and a child that it is about to fork.
#pragma once

#include "lib/base/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>

namespace faro {

/// A fork closes every Descriptor in the child, so the child's end is a bare number. It closes on
/// exec, or with this object.
class Pipe {
public:
    enum class Parent { reads, writes };

    explicit Pipe(Parent role) {
        parent_end_ = Descriptor::open("open a pipe", [&] {
            std::array<int, 2> ends{-1, -1};
            if (pipe2(ends.data(), O_CLOEXEC) != 0) return -1;
            if (role == Parent::writes) std::swap(ends[0], ends[1]);
            child_end_ = ends[1];
            return ends[0];
        });
    }
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe() { close(child_end_); }

    [[nodiscard]] int child_end() const noexcept { return child_end_; }
    [[nodiscard]] Descriptor take_parent_end() noexcept { return std::move(parent_end_); }

    /// For the parent, after the fork.
    [[nodiscard]] Descriptor keep_only_parent_end() noexcept {
        close(std::exchange(child_end_, -1));
        return take_parent_end();
    }

private:
    int child_end_ = -1;
    Descriptor parent_end_;
};

}  // namespace faro
