// Temporary files for the records that do not fit in memory.
#pragma once

#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"

#include <sys/uio.h>

#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

namespace faro {

/// An error in storing or reading records, from code that does not know its rank. The text lacks a
/// subject, so that the catcher can put "rank 2 " before it.
struct StorageError : Error {
    template <class... Args>
    StorageError(ErrorCode code, fmt::format_string<Args...> text, Args&&... args)
        : Error(code, fmt::format(text, std::forward<Args>(args)...)) {}
};

/// The directories in `listed`. If it is empty, one temporary directory, on a disk if any is.
///
/// A list from a program has a null character after each path, and is taken exactly. A list that a
/// user typed has commas or colons between the paths; one that is part of the name of an existing
/// directory separates nothing.
[[nodiscard]] std::vector<std::string> spill_directories(std::string_view listed);

/// Whether files there take memory, as on a tmpfs, so that spilling frees none.
[[nodiscard]] bool is_in_memory(const std::string& directory);

/// Why this process cannot make files there, or nothing if it seems that it can.
[[nodiscard]] std::string why_unwritable(const std::string& directory);

/// A file with no name, so that a killed job leaves nothing behind. One thread at a time may write
/// or truncate, while any number read. It throws StorageError, which names the directory.
///
/// Under a file size limit (RLIMIT_FSIZE) it is stored in extents, each a file of that size.
class SpillFile {
public:
    explicit SpillFile(std::string directory);

    [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

    /// These change `parts`.
    void append(std::span<iovec> parts);
    void read(std::uint64_t offset, std::span<iovec> parts) const;

    /// Replaces bytes that were appended, and that no thread reads yet.
    void overwrite(std::uint64_t offset, std::span<const std::byte> bytes);

    /// Has the kernel fetch a range in the background.
    void read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept;

    /// These give disk space back.
    void truncate(std::uint64_t size) noexcept;
    void discard(std::uint64_t offset, std::uint64_t bytes) const noexcept;

    /// For a reader that finds other bytes than were written.
    [[noreturn]] void fail_damaged(std::string_view finding, std::uint64_t offset) const;

private:
    /// Where a byte is stored, and how many bytes of its extent lie from there on.
    struct Place {
        int file;
        off_t offset;
        std::uint64_t room;
    };

    /// `file` is -1 past the last extent.
    [[nodiscard]] Place locate(std::uint64_t offset) const noexcept;
    void add_extent();
    [[noreturn]] void fail_writing(int number) const;

    std::string directory_;
    std::uint64_t extent_bytes_;
    std::uint64_t size_ = 0;
    /// Guards the list, which only grows. The files are used without the lock.
    mutable std::shared_mutex mutex_;
    std::vector<Descriptor> extents_;
};

}  // namespace faro
