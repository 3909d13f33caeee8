#include "lib/memory/spill_file.hpp"

#include "lib/base/error.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/units.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

namespace faro {
namespace {

/// Allocating the space first takes 30% off a write to ext4, which otherwise books it page by page.
constexpr std::size_t least_to_allocate = std::size_t{1} << 18;

std::string default_directory() {
    std::vector<std::string> usable;
    for (const auto& directory : {environment("TMPDIR").value_or("/tmp"), std::string("/tmp"),
                                  std::string("/var/tmp"), environment("HOME").value_or("/tmp")}) {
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
    if (std::string whole(listed); access(whole.c_str(), F_OK) == 0) return {whole};
    std::vector<std::string> directories;
    while (!listed.empty()) {
        const auto item = listed.substr(0, listed.find_first_of(",:"));
        if (!trim(item).empty()) directories.emplace_back(trim(item));
        listed.remove_prefix(std::min(listed.size(), item.size() + 1));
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
    struct stat status {};
    if (stat(directory.c_str(), &status) != 0) return errno_text(errno);
    if (!S_ISDIR(status.st_mode)) return errno_text(ENOTDIR);
    return access(directory.c_str(), W_OK | X_OK) == 0 ? "" : errno_text(errno);
}

SpillFile::SpillFile(std::string directory)
    : directory_(std::move(directory)),
      file_(Descriptor::try_open([this] { return open_unnamed(directory_); })) {
    if (!file_) fail_writing(errno);
}

void SpillFile::append(std::span<iovec> parts) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    std::size_t bytes = 0;
    for (const auto& part : parts) bytes += part.iov_len;
    if (bytes >= least_to_allocate && size_ + bytes <= limit.rlim_cur) {
        fallocate(file_.get(), 0, static_cast<off_t>(size_), static_cast<off_t>(bytes));
    }
    for (parts = skip(parts, 0); !parts.empty();) {
        // A write that crosses the limit is cut short, but one that starts there raises SIGXFSZ.
        if (size_ >= limit.rlim_cur) fail_writing(EFBIG);
        const auto written = pwritev(file_.get(), parts.data(), static_cast<int>(parts.size()),
                                     static_cast<off_t>(size_));
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) fail_writing(written < 0 ? errno : ENOSPC);
        size_ += written;
        parts = skip(parts, written);
    }
}

void SpillFile::read(std::uint64_t offset, std::span<iovec> parts) const {
    for (parts = skip(parts, 0); !parts.empty();) {
        const auto got = preadv(file_.get(), parts.data(), static_cast<int>(parts.size()),
                                static_cast<off_t>(offset));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) {
            fail(ErrorCode::system, "cannot read its spill file in {}: {}", directory_,
                 errno_text(errno));
        }
        if (got == 0) fail_damaged("it ends early", offset);
        offset += got;
        parts = skip(parts, got);
    }
}

void SpillFile::read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept {
    posix_fadvise(file_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes),
                  POSIX_FADV_WILLNEED);
}

void SpillFile::truncate(std::uint64_t size) noexcept {
    if (ftruncate(file_.get(), static_cast<off_t>(size)) == 0) size_ = size;
}

void SpillFile::discard(std::uint64_t offset, std::uint64_t bytes) const noexcept {
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(bytes));
}

void SpillFile::fail_damaged(std::string_view finding, std::uint64_t offset) const {
    fail(ErrorCode::system, "has a damaged spill file in {}: {} at byte {}; check that disk",
         directory_, finding, offset);
}

void SpillFile::fail_writing(int number) const {
    const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG || number == EMFILE;
    fail(full ? ErrorCode::out_of_resources : ErrorCode::system,
         "cannot spill to {}: {}; set FARO_SPILL_DIR or spill_directory to a disk with room, or "
         "raise the memory limit",
         directory_, errno_text(number));
}

}  // namespace faro
