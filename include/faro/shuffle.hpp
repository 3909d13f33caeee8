// Sending records to the ranks that own their partitions.
#pragma once

#include <faro/communicator.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct ArrowSchema;

namespace faro {

namespace detail {
struct LocalShuffleConfig;
struct OpenPartition;
class Producer;
class ShuffleState;
struct TemporaryRecord;
}  // namespace detail

/// A record that a shuffle delivered. A copy keeps the bytes alive, even after the shuffle and its
/// communicator are gone. Its spans are views, which are valid while some copy of it exists.
class Record {
public:
    /// The record's bytes. In GPU memory, aligned to 256 bytes, if it was read with a Stream.
    [[nodiscard]] std::span<const std::byte> data() const noexcept FARO_LIFETIME_BOUND {
        return {data_, size_};
    }

    /// Always in host memory. Empty unless the record was inserted with a Stream.
    [[nodiscard]] std::span<const std::byte> header() const noexcept FARO_LIFETIME_BOUND {
        return header_;
    }

    /// The rank that inserted it.
    [[nodiscard]] int source() const noexcept { return source_; }

private:
    friend class Records;
    friend struct detail::TemporaryRecord;

    std::shared_ptr<const std::byte> memory_;
    const std::byte* data_ = nullptr;
    std::size_t size_ = 0;
    std::span<const std::byte> header_;
    int source_ = 0;
};

namespace detail {
/// What a temporary iterator gives: a copy of its Record, whose spans keep the bytes alive. Record
/// itself has no such overloads, because programs name `&Record::data` as a projection.
struct TemporaryRecord : Record {
    // NOLINTNEXTLINE(google-explicit-constructor): a variable of this type takes any Record
    TemporaryRecord(Record record) noexcept : Record(std::move(record)) {}

    [[nodiscard]] SharedSpan<const std::byte> data() const noexcept {
        return {Record::data(), memory_};
    }
    [[nodiscard]] SharedSpan<const std::byte> header() const noexcept {
        return {Record::header(), memory_};
    }

    /// These allow `records.begin()->data()` and `&*records.begin()`.
    const TemporaryRecord* operator->() const noexcept { return this; }
    const TemporaryRecord* operator&() const noexcept FARO_LIFETIME_BOUND { return this; }
};

/// The form in which a list of directories crosses into the library. Each path ends with a null
/// character, which no path can contain, so the library takes it exactly as it is.
template <class Options>
std::string spill_paths(const Options& options) {
    if (options.spill_directories.empty()) return options.spill_directory;
    std::string paths;
    for (const auto& path : options.spill_directories) paths.append(path).push_back('\0');
    return paths;
}
}  // namespace detail

/// One partition's records, fetched piece by piece as an iterator advances. Each begin() starts
/// afresh, and copies of an iterator share its pass. The range and its iterators stay valid after
/// release(), and after the shuffle is gone. They throw if a spill file cannot be read.
class Records {
    class Reading;

public:
    /// An input iterator over the records.
    ///
    /// If advancing throws, the iterator holds an empty record, is not at the end, and throws the
    /// same error whenever it is advanced again.
    class Iterator {
    public:
        /// Records are read in one pass.
        using iterator_category = std::input_iterator_tag;
        /// For std::iterator_traits.
        using value_type = Record;
        /// For std::iterator_traits.
        using difference_type = std::ptrdiff_t;
        /// For std::iterator_traits.
        using pointer = const Record*;
        /// For std::iterator_traits.
        using reference = const Record&;

        /// The end of any range.
        Iterator() = default;

        /// Valid until the iterator advances. Copy the Record to keep it.
        const Record& operator*() const& noexcept { return record_; }
        /// The current record's members.
        const Record* operator->() const& noexcept { return &record_; }

        /// A temporary iterator gives a copy. It is const so that `auto&` can bind to it.
        const detail::TemporaryRecord operator*() const&& noexcept { return record_; }
        /// The members of that copy.
        detail::TemporaryRecord operator->() const&& noexcept { return record_; }

        /// Goes to the next record, which may read from a spill file.
        Iterator& operator++() {
            if (--left_ == 0) {
                next_piece();
            } else {
                record_.data_ += record_.size_;
                if (offsets_ != nullptr) {
                    ++offsets_;
                    record_.size_ = offsets_[1] - offsets_[0];
                }
            }
            return *this;
        }
        Iterator operator++(int) {
            auto before = *this;
            ++*this;
            return before;
        }
        /// Whether both are at one place of a pass, or at the end.
        bool operator==(const Iterator& other) const noexcept {
            return left_ == other.left_ && (left_ == 0 || piece_ == other.piece_);
        }

    private:
        friend class Records;
        FARO_API void start(std::shared_ptr<const detail::OpenPartition> contents);
        FARO_API void next_piece();

        // Programs compile in the steps within a piece, so these members are fixed for good. The
        // library stays free to store records in any way, since a piece may be a single record.
        std::shared_ptr<Reading> reading_;
        std::size_t piece_ = 0;
        /// A piece's records lie back to back. This many remain, the current one included.
        std::size_t left_ = 0;
        /// Where the current record and those after it start, or null if all have one size.
        const std::uint32_t* offsets_ = nullptr;
        Record record_;
    };

    /// A range with no records.
    Records() = default;

    /// Starts a new pass, at the first record.
    [[nodiscard]] Iterator begin() const {
        Iterator first;
        if (contents_) first.start(contents_);
        return first;
    }
    /// The end of every pass.
    [[nodiscard]] Iterator end() const noexcept { return {}; }  // NOLINT(*-to-static)

private:
    friend class Shuffle;
    friend class detail::Producer;
    std::shared_ptr<const detail::OpenPartition> contents_;
};

/// An engine's own source of GPU memory, such as an RMM resource. Both calls take effect in stream
/// order. They come from any thread, with the rank's GPU current.
class DeviceAllocator {
public:
    virtual ~DeviceAllocator() = default;

    /// Aligned to 256 bytes. With no memory, returns null or throws std::bad_alloc. It may call
    /// Communicator::spill().
    [[nodiscard]] virtual void* allocate(std::size_t bytes, Stream stream) = 0;
    /// Frees what allocate() gave for the same `bytes`.
    virtual void deallocate(void* memory, std::size_t bytes, Stream stream) noexcept = 0;
};

namespace detail {
/// The options of a Shuffle or TableShuffle, as they cross into the library. A new option is a new
/// member at the end. The library gives its default to each member that lies beyond `size`.
struct ShuffleParameters {
    std::size_t size = sizeof(ShuffleParameters);
    std::size_t partitions = 0;
    std::size_t memory_limit = SIZE_MAX;
    std::string_view spill_paths{};
    std::span<const int> owners{};
    const std::shared_ptr<DeviceAllocator>* allocator = nullptr;
    std::span<const std::string> by{};
    const std::string* partition_column = nullptr;
    const ArrowSchema* schema = nullptr;
    /// For a progress bar: range_shuffle() and join_shuffle() add the rows that they have sent.
    std::atomic<std::uint64_t>* sent_rows = nullptr;
};
}  // namespace detail

/// The options of a Shuffle. A later release may add members at the end. The library never sees
/// this struct, only its values.
struct ShuffleOptions {
    /// The number of partitions, the same on every rank.
    std::size_t partitions = 0;

    /// A cap on this shuffle's memory on this rank, within FARO_MEMORY_LIMIT. The rest spills.
    std::optional<std::size_t> memory_limit{};

    /// Where this rank spills what does not fit: a directory, or several with commas between them.
    /// If empty, FARO_SPILL_DIR.
    std::string spill_directory{};

    /// The rank that owns each partition, the same on every rank. If empty, partition % size.
    std::vector<int> owners{};

    /// For the GPU records that readers get. If given, the rank's GPU must be current.
    std::shared_ptr<DeviceAllocator> device_allocator{};

    /// If not empty, used in place of `spill_directory`. Each is one path, whatever is in its name.
    std::vector<std::string> spill_directories{};
};

/// Every rank inserts records into any partitions, all finish, and each reads those that it owns.
///
/// Only construction is a collective of the communicator. Any number of shuffles may be live, and
/// any number of threads may insert or read. If a shuffle fails, it fails on every rank; unless a
/// rank was lost, the communicator stays usable.
class Shuffle {
public:
    /// Collective.
    Shuffle(Communicator& comm, const ShuffleOptions& options)
        : Shuffle({.partitions = options.partitions,
                   .memory_limit = options.memory_limit.value_or(SIZE_MAX),
                   .spill_paths = detail::spill_paths(options),
                   .owners = options.owners,
                   .allocator = &options.device_allocator},
                  comm) {}

    /// Takes over the shuffle of `other`.
    FARO_API Shuffle(Shuffle&& other) noexcept;
    FARO_API Shuffle& operator=(Shuffle&& other) noexcept;

    /// Destroying an unfinished shuffle fails it on every rank.
    FARO_API ~Shuffle();

    /// Copies one record, of any size. May wait for faro's threads on other ranks to make room, but
    /// never for a call by those ranks.
    FARO_API void insert(std::size_t partition, std::span<const std::byte> bytes);

    /// Copies a record whose data is in GPU memory, after what is on `stream`. The data may be
    /// overwritten or freed by later work on that stream. `header` is in host memory.
    FARO_API void insert(std::size_t partition, std::span<const std::byte> header,
                         std::span<const std::byte> device_bytes, Stream stream);

    /// The same for many records with no header. Record `i` goes to `partitions[i]`, and is the
    /// bytes from `offsets[i]` up to `offsets[i + 1]`. Both lists are in host memory.
    FARO_API void insert(std::span<const std::size_t> partitions,
                         std::span<const std::size_t> offsets,
                         std::span<const std::byte> device_bytes, Stream stream);

    /// Ends this rank's inserts, and returns when every rank's records for it have arrived.
    FARO_API void finish();
    /// Starts finish().
    FARO_API Request start_finish();

    /// Makes the shuffle throw `aborted` with this reason on every rank, unless this one has
    /// finished it. The communicator stays usable.
    FARO_API void abort(std::string_view reason);

    /// The partitions that this rank owns, ascending.
    [[nodiscard]] FARO_API const std::vector<std::size_t>& local_partitions() const
        FARO_LIFETIME_BOUND;
    [[nodiscard]] std::vector<std::size_t> local_partitions(detail::OnTemporary /*tag*/ = {}) && {
        return local_partitions();
    }

    /// After finishing: a local partition, by source rank, then in each inserting thread's order.
    [[nodiscard]] FARO_API Records read(std::size_t partition) const;

    /// As read(), with each record's data in GPU memory, for use on `stream`. Work that is put
    /// there while the Record lasts can use it to the end. The stream must outlive the Records.
    [[nodiscard]] FARO_API Records read(std::size_t partition, Stream stream) const;

    /// Gives up a local partition. Until then it can be read again.
    FARO_API void release(std::size_t partition);

    /// "sent_bytes", "received_bytes", "peak_bytes" and more, for this rank.
    [[nodiscard]] FARO_API std::map<std::string, std::uint64_t> statistics() const;

private:
    friend class detail::Producer;

    FARO_API Shuffle(const detail::ShuffleParameters& parameters, Communicator& comm);
    Shuffle(Communicator& comm, const detail::LocalShuffleConfig& config);
    /// For programs that were compiled before ShuffleParameters existed.
    FARO_API Shuffle(Communicator& comm, std::size_t partitions, std::size_t memory_limit,
                     std::string_view spill_directory, std::span<const int> owners,
                     const std::shared_ptr<DeviceAllocator>& allocator);
    [[nodiscard]] detail::ShuffleState& state() const;

    std::shared_ptr<detail::ShuffleState> state_;
};

}  // namespace faro
