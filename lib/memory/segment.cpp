#include "lib/memory/segment.hpp"

#include "lib/base/error.hpp"
#include "lib/base/limits.hpp"
#include "lib/base/units.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <limits>
#include <vector>

namespace faro {
namespace {

// Of Linux 5.14 and 6.1, so older headers lack them. Unlike MADV_HUGEPAGE, MADV_COLLAPSE works on
// shared memory with the default settings.
constexpr int madv_populate_write = 23;
constexpr int madv_collapse = 25;

/// Each MADV_COLLAPSE may wait for other cores, so it gets several pages. Shorter steps notice
/// sooner that the other size has become cheaper.
constexpr std::size_t collapse_step = 8 * MiB;

/// Of small pages, the owner makes only enough to time them. Peers that wait for room would stand
/// still while it made the rest: a first shuffle of 1 GiB then took 1.4 s rather than 1.0.
constexpr std::size_t small_page_sample = 256 * KiB;

constexpr std::size_t region_bytes(std::size_t region) {
    return Segment::first_region_bytes << region;
}

constexpr std::uint64_t round_up(std::uint64_t bytes, std::uint64_t step) {
    return (bytes + step - 1) / step * step;
}

/// The policy goes with the file, so it holds for the peers' mappings too.
bool prefer(int numa_node, void* base, std::size_t bytes) {
    constexpr int word_bits = std::numeric_limits<unsigned long>::digits;
    std::vector<unsigned long> nodes(numa_node / word_bits + 1);
    nodes.back() = 1UL << (numa_node % word_bits);
    // The kernel reads one bit fewer than it is told.
    return syscall(SYS_mbind, base, bytes, MPOL_PREFERRED, nodes.data(),
                   nodes.size() * word_bits + 1, 0) == 0;
}

/// Not if the administrator has turned them off, or if they have another size, as on some Arm
/// hosts.
bool huge_pages_are_on() noexcept try {
    static const bool on = [] {
        std::size_t bytes = 0;
        std::ifstream("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size") >> bytes;
        std::string modes;
        std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
        return bytes == Segment::huge_page_bytes && modes.find("[never]") == std::string::npos;
    }();
    return on;
} catch (const std::bad_alloc&) {
    return false;
}

/// Maps part of a file at a multiple of the huge page size, without which no huge page is mapped
/// whole. Linux aligns shared memory by itself only under a setting that is off by default.
void* map_aligned(int file, std::uint64_t offset, std::size_t bytes) noexcept {
    constexpr auto slack = Segment::huge_page_bytes;
    auto* const room = static_cast<std::byte*>(mmap(
        nullptr, bytes + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (room == MAP_FAILED) return MAP_FAILED;
    const auto lead = -reinterpret_cast<std::uintptr_t>(room) % slack;
    void* base = mmap(room + lead, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file, static_cast<off_t>(offset));
    if (base == MAP_FAILED) {
        const int number = errno;
        munmap(room, bytes + slack);
        errno = number;
        return MAP_FAILED;
    }
    if (lead > 0) munmap(room, lead);
    munmap(room + lead + bytes, slack - lead);
    return base;
}

}  // namespace

std::size_t Segment::region_of(std::uint64_t offset) noexcept {
    return static_cast<std::size_t>(std::bit_width(offset / first_region_bytes + 1)) - 1;
}

Segment::Segment()
    : file_(Descriptor::open("create shared memory", [] {
          return memfd_create("faro", MFD_CLOEXEC | MFD_ALLOW_SEALING);
      })) {
    // A file that cannot shrink cannot give a peer SIGBUS.
    if (fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) fail_system("seal shared memory");
}

Segment::Segment(Descriptor file) : file_(std::move(file)), of_peer_(true) {}

Segment::~Segment() {
    if (of_peer_ && fork_guard_.forked()) return;
    for (std::size_t region = 0; region < region_count; ++region) {
        if (auto* base = regions_[region].load()) munmap(base, region_bytes(region));
    }
}

std::byte* Segment::at(std::uint64_t offset, std::size_t bytes) {
    const auto region = region_of(offset);
    if (region >= region_count || bytes > region_start(region + 1) - offset) {
        fail(ErrorCode::mismatch, "a peer named {} bytes at {}, outside its shared memory", bytes,
             offset);
    }
    auto* base = regions_[region].load(std::memory_order_acquire);
    return (base != nullptr ? base : map(region)) + (offset - region_start(region));
}

std::optional<std::uint64_t> Segment::locate(const void* data, std::size_t bytes) const noexcept {
    const auto limit = region_limit_.load(std::memory_order_acquire);
    for (std::size_t region = 0; region < limit; ++region) {
        const auto* base = regions_[region].load(std::memory_order_acquire);
        const auto inside =
            reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(base);
        if (base != nullptr && inside < region_bytes(region) &&
            bytes <= region_bytes(region) - inside) {
            return region_start(region) + inside;
        }
    }
    return std::nullopt;
}

void Segment::add_region(std::size_t region) {
    const auto needed = region_start(region + 1);
    if (file_bytes() < needed) {
        // Passing the limit would raise SIGXFSZ.
        if (soft_limit(RLIMIT_FSIZE).value_or(UINT64_MAX) < needed) {
            fail(ErrorCode::out_of_resources,
                 "shared memory needs a file size limit of {}; raise it with `ulimit -f`",
                 format_bytes(needed));
        }
        if (ftruncate(file_.get(), static_cast<off_t>(needed)) != 0) {
            fail_system("grow shared memory");
        }
    }
    auto* base = map(region);
    if (numa_node_ >= 0 && !prefer(numa_node_, base, region_bytes(region))) numa_node_ = -1;
}

void Segment::prefer_node(int numa_node) noexcept {
    int policy = 0;
    if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) == 0 &&
        policy == MPOL_DEFAULT) {
        numa_node_ = numa_node;
    }
}

void Segment::make_huge_pages(std::uint64_t offset, std::size_t bytes) noexcept {
    if (!huge_pages_are_on()) return;
    const auto end = round_up(offset + bytes, huge_page_bytes);
    for (auto next = round_up(offset, huge_page_bytes); next < end;) {
        std::unique_lock lock(choosing_);
        const auto start = Clock::now();
        const bool small = small_pages_.takes_alternative(start);
        const bool is_trial = small != small_pages_.prefers_alternative();
        lock.unlock();
        const auto step = std::min(end - next, is_trial ? huge_page_bytes : collapse_step);
        // Linux needs one small page in each huge page that it is to make.
        for (auto page = next; !small && page < next + step; page += huge_page_bytes) {
            if (fallocate(file_.get(), 0, static_cast<off_t>(page), 1) != 0) return;
        }
        const auto timed = small ? small_page_sample : step;
        madvise(own_address(next), timed, small ? madv_populate_write : madv_collapse);
        next += step;
        lock.lock();
        small_pages_.record(small, timed, start, Clock::now());
    }
}

void Segment::leave_resident_set(std::byte* data, std::size_t bytes,
                                 std::uint64_t kept) const noexcept {
    // Ranks that are threads of one process share the owner's mapping.
    if (!of_peer_) return;
    const auto offset = locate(data, bytes);
    if (!offset || *offset + bytes <= kept) return;
    // A huge page is mapped whole, and a fault maps small pages around the one that it is for.
    const auto lead = reinterpret_cast<std::uintptr_t>(data) % huge_page_bytes;
    madvise(data - lead, round_up(lead + bytes, huge_page_bytes), MADV_DONTNEED);
}

void Segment::discard(std::uint64_t offset, std::size_t bytes) noexcept {
    static const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    const auto first = round_up(offset, page);
    const auto end = (offset + bytes) / page * page;
    if (first >= end) return;
    // Not fallocate, which the registration caches of UCX and MPI would not see.
    madvise(own_address(first), end - first, MADV_REMOVE);
}

std::byte* Segment::own_address(std::uint64_t offset) const noexcept {
    const auto region = region_of(offset);
    return regions_[region].load() + (offset - region_start(region));
}

std::byte* Segment::map(std::size_t region) {
    const std::lock_guard lock(mapping_);
    if (auto* base = regions_[region].load()) return base;
    if (file_bytes() < region_start(region + 1)) {
        fail(ErrorCode::mismatch, "a peer named a place past the end of its shared memory");
    }
    void* base = map_aligned(file_.get(), region_start(region), region_bytes(region));
    if (base == MAP_FAILED) {
        const int number = errno;
        fail_system(fmt::format("map {} of shared memory", format_bytes(region_bytes(region))),
                    number);
    }
    // Dumping a sparse file's mapping would make all its pages real.
    madvise(base, region_bytes(region), MADV_DONTDUMP);
    if (of_peer_) madvise(base, region_bytes(region), MADV_DONTFORK);
    regions_[region].store(static_cast<std::byte*>(base), std::memory_order_release);
    region_limit_.store(std::max(region_limit_.load(), region + 1), std::memory_order_release);
    return static_cast<std::byte*>(base);
}

std::uint64_t Segment::file_bytes() const {
    struct stat status {};
    if (fstat(file_.get(), &status) != 0) fail_system("examine shared memory");
    return static_cast<std::uint64_t>(status.st_size);
}

}  // namespace faro
