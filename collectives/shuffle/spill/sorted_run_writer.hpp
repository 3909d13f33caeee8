// Writing a sorted run.
#pragma once

#include "collectives/shuffle/spill/sorted_run.hpp"
#include "lib/base/clock.hpp"

namespace faro::shuffle {

/// The writer of one run. It takes records in key order, and appends them to a file in large
/// writes. The destructor removes an unfinished run from the file.
class SortedRunWriter {
public:
    /// `buffer` has Geometry::write_buffer bytes. Writing throws once `stop` is set.
    SortedRunWriter(std::shared_ptr<SpillFile> file, const Geometry& geometry, std::byte* buffer,
                    Compressor compressor, const std::atomic<bool>& stop);
    SortedRunWriter(const SortedRunWriter&) = delete;
    SortedRunWriter& operator=(const SortedRunWriter&) = delete;
    ~SortedRunWriter();

    /// If the parcel `stays` in memory until finish(), long ranges are written without a copy.
    /// Otherwise every record must fit a page.
    void add(Key key, const Parcel& parcel, RecordRange range, bool stays);

    /// Adds a record or fragment of parcel `from`, uncompressed and as a page of its own. `fill`
    /// writes its bytes from an offset on.
    void add_filled(Key key, std::size_t bytes, const ParcelHeader& from,
                    const std::function<void(std::size_t, std::span<std::byte>)>& fill);

    /// Adds a fragment that lies at `offset` in another sorted run.
    void copy(const SortedRun& from, std::uint64_t offset, const PageHeader& header);

    [[nodiscard]] std::shared_ptr<SortedRun> finish();

    /// The bytes that compression has saved, and the time spent in writing.
    [[nodiscard]] std::uint64_t saved_bytes() const noexcept { return saved_bytes_; }
    [[nodiscard]] Duration write_time() const noexcept { return write_time_; }

private:
    [[nodiscard]] std::size_t records_that_fit(const RecordSpan& span) const noexcept;
    void append(Key key, const RecordSpan& span, std::size_t records, bool stays);
    void add_fragment(Key key, ByteView bytes, const ParcelHeader& from);
    void end_fragment(Key key, std::size_t bytes, const ParcelHeader& from, Encoding encoding);
    void close_page();
    [[nodiscard]] Encoding compress_page();
    [[nodiscard]] bool compresses() const noexcept { return compressor_.codec() != Codec::none; }
    void open_page();
    void put_header(PageHeader header);
    void put(ByteView bytes);
    void checksum_buffered();
    void queue(const std::byte* data, std::size_t bytes);
    void flush_if_full();
    void flush();

    std::shared_ptr<SortedRun> run_ = std::make_shared<SortedRun>();
    const Geometry& geometry_;
    Compressor compressor_;
    const std::atomic<bool>& stop_;

    /// Holds the bytes that are copied before writing. Between pages it has room for a whole page.
    std::byte* buffer_;
    std::size_t used_ = 0;
    std::vector<iovec> queued_;
    std::size_t queued_bytes_ = 0;

    /// The open page: its header's place in the buffer and in the file, and its body so far.
    std::byte* header_ = nullptr;
    std::uint64_t offset_ = 0;
    Checksum body_;
    std::size_t summed_ = 0;
    ParcelHeader page_{};
    std::vector<std::uint32_t> offsets_;
    std::vector<IndexEntry> index_;
    std::vector<Origin> origins_;

    Position floor_ = 0;
    std::size_t pages_ = 0;
    std::size_t pages_per_fence_ = 1;
    std::uint64_t saved_bytes_ = 0;
    Duration write_time_{};
};

}  // namespace faro::shuffle
