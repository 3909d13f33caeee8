#include "lib/memory/spill_file.hpp"

#include "lib/base/limits.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/segment.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace faro {
namespace {

/// Allocating the space first takes 30% off a write to ext4, which otherwise books it page by page.
constexpr std::size_t least_to_allocate = std::size_t{1} << 18;

bool is_directory(std::string_view path) {
    struct stat status {};
    return stat(std::string(path).c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

/// `text` if that is a directory, and otherwise `text` without the blanks at its ends.
std::string_view trim_unless_directory(std::string_view text) {
    return is_directory(text) ? text : trim(text);
}

/// The length of the first item in a list that a user typed: the longest text up to a separator
/// that names a directory, or else the text up to the first separator.
std::size_t first_item_length(std::string_view listed) {
    constexpr std::string_view separators = ",:";
    const auto shortest = std::min(listed.find_first_of(separators), listed.size());
    for (auto end = listed.size(); end > shortest; end = listed.find_last_of(separators, end - 1)) {
        if (is_directory(trim_unless_directory(listed.substr(0, end)))) return end;
    }
    return shortest;
}

std::string default_directory() {
    std::vector<std::string> usable;
    const std::array<const char*, 4> candidates{std::getenv("TMPDIR"), "/tmp", "/var/tmp",
                                                std::getenv("HOME")};
    for (const char* candidate : candidates) {
        if (candidate == nullptr) continue;
        std::string directory(trim_unless_directory(candidate));
        if (!why_unwritable(directory).empty()) continue;
        if (!is_in_memory(directory)) return directory;
        usable.push_back(directory);
    }
    return usable.empty() ? "/tmp" : usable.front();
}

int open_unnamed(const std::string& directory) {
    const int file = open(directory.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return file;
    // NFS, for one, has no O_TMPFILE.
    auto name = directory + "/faro-XXXXXX";
    const int named = mkostemp(name.data(), O_CLOEXEC);
    if (named >= 0) unlink(name.c_str());
    return named;
}

/// A job cannot start under a file size limit that is less than its shared memory needs. A program
/// that lowers the limit that far afterwards gets an error, instead of thousands of tiny files.
std::uint64_t choose_extent_bytes() {
    const auto limit = soft_limit(RLIMIT_FSIZE).value_or(INT64_MAX);
    return std::max<std::uint64_t>(limit, Segment::first_region_bytes);
}

bool has_no_free_inode(const std::string& directory) {
    struct statfs status {};
    // File systems that make inodes on demand report a total of 0.
    return statfs(directory.c_str(), &status) == 0 && status.f_files > 0 && status.f_ffree == 0;
}

/// What is left of `parts` after `bytes`.
std::span<iovec> skip(std::span<iovec> parts, std::size_t bytes) noexcept {
    for (; !parts.empty() && bytes >= parts.front().iov_len; parts = parts.subspan(1)) {
        bytes -= parts.front().iov_len;
    }
    if (parts.empty()) return parts;
    parts.front() = {static_cast<char*>(parts.front().iov_base) + bytes,
                     parts.front().iov_len - bytes};
    return parts;
}

}  // namespace

std::vector<std::string> spill_directories(std::string_view listed) {
    const bool exact = listed.ends_with('\0');
    std::vector<std::string> directories;
    while (!listed.empty()) {
        const auto length = exact ? listed.find('\0') : first_item_length(listed);
        auto item = listed.substr(0, length);
        if (!exact) item = trim_unless_directory(item);
        if (!item.empty()) directories.emplace_back(item);
        listed.remove_prefix(std::min(listed.size(), length + 1));
    }
    if (directories.empty()) directories.push_back(default_directory());
    return directories;
}

bool is_in_memory(const std::string& directory) {
    struct statfs status {};
    return statfs(directory.c_str(), &status) == 0 &&
           (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC);
}

std::string why_unwritable(const std::string& directory) {
    if (directory.find('\0') != std::string::npos) return "a path cannot hold a null character";
    struct stat status {};
    if (stat(directory.c_str(), &status) != 0) return errno_text(errno);
    if (!S_ISDIR(status.st_mode)) return errno_text(ENOTDIR);
    return access(directory.c_str(), W_OK | X_OK) == 0 ? "" : errno_text(errno);
}

SpillFile::SpillFile(std::string directory)
    : directory_(std::move(directory)), extent_bytes_(choose_extent_bytes()) {
    add_extent();
}

void SpillFile::add_extent() {
    auto file = Descriptor::try_open([this] { return open_unnamed(directory_); });
    if (!file) {
        const int number = errno;
        if (number != ENOSPC || !has_no_free_inode(directory_)) fail_writing(number);
        throw StorageError(
            ErrorCode::out_of_resources,
            "cannot spill to {}: its file system has no free inode (`df -i`); delete files there, "
            "or set FARO_SPILL_DIR or spill_directory to another disk",
            directory_);
    }
    const std::lock_guard lock(mutex_);
    extents_.push_back(std::move(file));
}

SpillFile::Place SpillFile::locate(std::uint64_t offset) const noexcept {
    const auto index = offset / extent_bytes_;
    const auto inside = offset % extent_bytes_;
    const std::shared_lock lock(mutex_);
    return {index < extents_.size() ? extents_[index].get() : -1, static_cast<off_t>(inside),
            extent_bytes_ - inside};
}

void SpillFile::append(std::span<iovec> parts) {
    const auto limit = soft_limit(RLIMIT_FSIZE).value_or(UINT64_MAX);
    std::uint64_t end = size_;
    for (const auto& part : parts) end += part.iov_len;
    for (parts = skip(parts, 0); !parts.empty();) {
        if (locate(size_).file < 0) add_extent();
        const auto [file, offset, room] = locate(size_);
        // A write that crosses the limit is cut short, but one that starts there raises SIGXFSZ.
        if (std::cmp_greater_equal(offset, limit)) fail_writing(EFBIG);
        const auto bytes = std::min({end - size_, room, limit - offset});
        if (bytes >= least_to_allocate) fallocate(file, 0, offset, static_cast<off_t>(bytes));
        // The limit may have risen since the extents were sized, so it may not stop this write.
        const auto written =
            end - size_ <= room
                ? pwritev(file, parts.data(), static_cast<int>(parts.size()), offset)
                : pwrite(file, parts[0].iov_base, std::min(parts[0].iov_len, room), offset);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) fail_writing(written < 0 ? errno : ENOSPC);
        size_ += written;
        parts = skip(parts, written);
    }
}

void SpillFile::overwrite(std::uint64_t offset, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const auto place = locate(offset);
        const auto written =
            pwrite(place.file, bytes.data(), std::min(bytes.size(), place.room), place.offset);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) fail_writing(written < 0 ? errno : ENOSPC);
        offset += written;
        bytes = bytes.subspan(written);
    }
}

void SpillFile::read(std::uint64_t offset, std::span<iovec> parts) const {
    for (parts = skip(parts, 0); !parts.empty();) {
        const auto place = locate(offset);
        if (place.file < 0) fail_damaged("it ends early", offset);
        // This stops at the end of the extent, since the file ends there.
        const auto got =
            preadv(place.file, parts.data(), static_cast<int>(parts.size()), place.offset);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) {
            throw StorageError(ErrorCode::system, "cannot read its spill file in {}: {}",
                               directory_, errno_text(errno));
        }
        if (got == 0) fail_damaged("it ends early", offset);
        offset += got;
        parts = skip(parts, got);
    }
}

void SpillFile::read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept {
    const auto place = locate(offset);
    posix_fadvise(place.file, place.offset, static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
}

void SpillFile::truncate(std::uint64_t size) noexcept {
    // From the end, so that `size_` stays true if a call fails. A failed append may have allocated
    // space beyond `size_`, which this gives back too.
    for (auto start = size_ - size_ % extent_bytes_;; start -= extent_bytes_) {
        const auto end = std::max(start, size);
        const auto place = locate(end);
        if (place.file >= 0 && ftruncate(place.file, place.offset) != 0) return;
        size_ = end;
        if (end == size) return;
    }
}

void SpillFile::discard(std::uint64_t offset, std::uint64_t bytes) const noexcept {
    for (const auto end = offset + bytes; offset < end;) {
        const auto place = locate(offset);
        const auto length = std::min(end - offset, place.room);
        fallocate(place.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, place.offset,
                  static_cast<off_t>(length));
        offset += length;
    }
}

void SpillFile::fail_damaged(std::string_view finding, std::uint64_t offset) const {
    throw StorageError(ErrorCode::system,
                       "has a damaged spill file in {}: {} at byte {}; check that disk", directory_,
                       finding, offset);
}

void SpillFile::fail_writing(int number) const {
    if (const auto limit = explain_limit(number); !limit.empty()) {
        throw StorageError(ErrorCode::out_of_resources, "cannot spill to {}: {}", directory_,
                           limit);
    }
    const bool full = number == ENOSPC;
    throw StorageError(
        full ? ErrorCode::out_of_resources : ErrorCode::system, "cannot spill to {}: {}; {}",
        directory_, errno_text(number),
        full
            ? "set FARO_SPILL_DIR or spill_directory to a disk with room, or raise the memory limit"
            : "check FARO_SPILL_DIR and spill_directory");
}

}  // namespace faro
