// The CUDA double's state.
#pragma once

#include "tests/device/doubles/doubles.hpp"

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <vector>

struct CUstream_st {
    int gpu;
    bool destroyed = false;
    bool capturing = false;
    std::deque<std::function<void()>> work{};
    std::uint64_t finished = 0;
};

struct CUevent_st {
    int gpu;
    CUstream_st* stream = nullptr;
    std::uint64_t position = 0;

    [[nodiscard]] bool reached() const { return stream == nullptr || stream->finished >= position; }
};

namespace doubles {

using Lock = std::unique_lock<std::mutex>;

/// In place of a block's GPU.
inline constexpr int pinned = -1;

struct Block {
    std::size_t bytes;
    int gpu;
    std::vector<std::byte> contents{};
    /// Memory from cudaMallocAsync is not there until its stream gets that far.
    bool usable = true;
    /// Any GPU may touch it. Unlike the real thing, the host may not.
    bool managed = false;
};

struct World {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<CUstream_st> streams;
    std::map<int, CUstream_st*> legacy_streams;
    std::map<const std::byte*, Block> blocks;
    std::map<std::string, std::pair<int, int>> failures;
    std::size_t capacity = std::size_t{1} << 30;
    std::atomic<unsigned> contexts = 0;
};

/// Never destroyed, since streams run on during the exit.
inline World& world = *new World;

/// Also makes it this thread's last error.
cudaError_t refuse(cudaError_t error);

/// The current GPU, which gets a context.
int current();

/// For a call that CUDA forbids, in its default mode, while any stream captures. Needs the lock.
void unsafe_in_capture(const std::string& call);

decltype(cuPointerGetAttributes) pointer_attributes;

}  // namespace doubles
