// The CUDA double's state.
#pragma once

#include "tests/device/doubles/doubles.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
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

struct CUmemPoolHandle_st {
    /// As CUDA's default pool and RMM's may, it makes an allocation wait for the latest free.
    bool chains_streams = true;
    CUevent_st last_free{};
};

namespace doubles {

using Lock = std::unique_lock<std::mutex>;

/// In place of a block's GPU.
inline constexpr int pinned = -1;

struct Block {
    std::size_t bytes;
    int gpu;
    /// A second mapping of the block's pages, which does not fault.
    std::byte* contents = nullptr;
    /// Memory from cudaMallocAsync is not there until its stream gets that far.
    bool usable = true;
    /// Any GPU may touch it. Unlike the real thing, the host may not.
    bool managed = false;
    bool imported = false;
    CUmemPoolHandle_st* pool = nullptr;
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
    CUmemPoolHandle_st default_pool;
    int running_kernels = 0;
};

/// Never destroyed, since streams run on during the exit.
inline World& world = *new World;

/// Also makes it this thread's last error.
cudaError_t refuse(cudaError_t error);

/// The GPU that this thread has made current, or -1.
int& chosen();

/// The current GPU, which gets a context.
int current();

/// For a call that CUDA forbids, in its default mode, while any stream captures. Needs the lock.
void unsafe_in_capture(const std::string& call);

/// The end of the work that is on a stream now. Needs the lock.
CUevent_st end_of(cudaStream_t handle);

/// Addresses that fault. They are never unmapped, so that none comes twice.
std::byte* reserve_addresses(std::size_t bytes);

/// These need the lock. With no `file`, the block's pages are this process's alone.
bool has_room(int gpu, std::size_t bytes);
Block& add_block(std::byte* start, std::size_t bytes, int gpu, int file = -1);

void release(void* memory, bool is_pinned);
cudaError_t allocate_from(CUmemPoolHandle_st& pool, void** memory, std::size_t bytes,
                          cudaStream_t stream);

}  // namespace doubles
