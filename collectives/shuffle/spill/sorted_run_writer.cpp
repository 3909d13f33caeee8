#include "collectives/shuffle/spill/sorted_run_writer.hpp"

#include "lib/memory/copy.hpp"

#include <algorithm>

namespace faro::shuffle {
namespace {

/// Half of IOV_MAX.
constexpr std::size_t most_parts = 512;

/// A shorter range is cheaper to copy than to give an iovec. So a page has at most IOV_MAX / 4.
constexpr std::size_t shortest_part = KiB;

constexpr std::size_t bytes_per_offset = sizeof(std::uint32_t);
constexpr std::size_t bytes_per_slice = sizeof(IndexEntry) + sizeof(Origin);

}  // namespace

SortedRunWriter::SortedRunWriter(std::shared_ptr<SpillFile> file, const Geometry& geometry,
                                 std::byte* buffer, Compressor compressor,
                                 const std::atomic<bool>& stop)
    : geometry_(geometry), compressor_(compressor), stop_(stop), buffer_(buffer) {
    run_->begin = file->size();
    run_->file = std::move(file);
}

SortedRunWriter::~SortedRunWriter() {
    if (run_) run_->file->truncate(run_->begin);
}

void SortedRunWriter::add(Key key, const Parcel& parcel, RecordRange range, bool stays) {
    while (range.first < range.end) {
        const auto span = parcel.records(range);
        const auto records = parcel.header().is_fragment() ? 0 : records_that_fit(span);
        if (records > 0) {
            append(key, span, records, stays);
            range.first += static_cast<std::uint32_t>(records);
        } else if (page_.records > 0) {
            close_page();
        } else {
            add_fragment(key, {span.data, span.first_bytes}, parcel.header());
            ++range.first;
        }
    }
}

void SortedRunWriter::copy(const SortedRun& from, std::uint64_t offset, const PageHeader& header) {
    close_page();
    open_page();
    put_header(header);
    // The body keeps its checksum, so the final reader finds any damage.
    for (std::size_t done = 0; done < header.stored_bytes();) {
        const auto bytes = std::min(header.stored_bytes() - done, geometry_.write_buffer - used_);
        iovec part{buffer_ + used_, bytes};
        from.file->read(offset + sizeof header + done, {&part, 1});
        queue(buffer_ + used_, bytes);
        used_ += bytes;
        done += bytes;
        flush_if_full();
    }
}

std::shared_ptr<SortedRun> SortedRunWriter::finish() {
    close_page();
    open_page();
    put_header({});
    flush();
    run_->end = run_->file->size();
    run_->fences.shrink_to_fit();
    return std::move(run_);
}

/// Allows for offsets even while all records have one size, since the next may not.
std::size_t SortedRunWriter::records_that_fit(const RecordSpan& span) const noexcept {
    const auto used = page_.data_bytes + bytes_per_offset * (page_.records + 2) +
                      bytes_per_slice * (index_.size() + 1);
    if (used > geometry_.page) return 0;
    const auto room = geometry_.page - used;
    if (span.bytes(span.records) + bytes_per_offset * span.records <= room) return span.records;
    if (span.offsets == nullptr) return room / (span.first_bytes + bytes_per_offset);
    std::size_t records = 0;
    while (span.bytes(records + 1) + bytes_per_offset * (records + 1) <= room) ++records;
    return records;
}

void SortedRunWriter::append(Key key, const RecordSpan& span, std::size_t records, bool stays) {
    const auto size = records == 1 || span.offsets == nullptr
                          ? static_cast<std::uint32_t>(span.first_bytes)
                          : ParcelHeader::varied;
    if (page_.records == 0) {
        open_page();
        page_.record_bytes = size;
    }
    if (page_.record_bytes != size && page_.record_bytes != ParcelHeader::varied) {
        for (std::uint32_t each = 0; each < page_.records; ++each) {
            offsets_.push_back(each * page_.record_bytes);
        }
        page_.record_bytes = ParcelHeader::varied;
    }
    if (page_.record_bytes == ParcelHeader::varied) {
        for (std::size_t each = 0; each < records; ++each) {
            offsets_.push_back(static_cast<std::uint32_t>(page_.data_bytes + span.bytes(each)));
        }
    }
    const auto bytes = span.bytes(records);
    if (stays && !compresses() && bytes >= shortest_part) {
        checksum_buffered();
        body_.add({span.data, bytes});
        queue(span.data, bytes);
    } else {
        put({span.data, bytes});
    }
    page_.data_bytes += static_cast<std::uint32_t>(bytes);
    page_.records += static_cast<std::uint32_t>(records);

    if (index_.empty() || key != key_of(index_.back().position, origins_.back())) {
        index_.push_back({position_in(key), 0});
        origins_.push_back(static_cast<Origin>(key));
    }
    index_.back().end = page_.records;
}

void SortedRunWriter::add_fragment(Key key, ByteView bytes, const ParcelHeader& from) {
    open_page();
    Encoding encoding;
    if (compresses()) {
        // The header may go to the file before it is known. put_header() then writes it again.
        encoding = compressor_.compress(bytes, [&](ByteView part) {
            while (!part.empty()) {
                const auto some = std::min(part.size(), geometry_.write_buffer - used_);
                put(part.first(some));
                part = part.subspan(some);
                checksum_buffered();
                if (used_ == geometry_.write_buffer) flush();
            }
        });
    } else {
        body_.add(bytes);
        queue(bytes.data(), bytes.size());
    }
    end_fragment(key, bytes.size(), from, encoding);
}

void SortedRunWriter::add_filled(
    Key key, std::size_t bytes, const ParcelHeader& from,
    const std::function<void(std::size_t, std::span<std::byte>)>& fill) {
    if (page_.records > 0) close_page();
    open_page();
    for (std::size_t done = 0; done < bytes;) {
        const auto some = std::min(bytes - done, geometry_.write_buffer - used_);
        fill(done, {buffer_ + used_, some});
        used_ += some;
        done += some;
        checksum_buffered();
        if (used_ == geometry_.write_buffer) flush();
    }
    end_fragment(key, bytes, from, {});
}

void SortedRunWriter::end_fragment(Key key, std::size_t bytes, const ParcelHeader& from,
                                   Encoding encoding) {
    const auto size = static_cast<std::uint32_t>(bytes);
    const auto whole = from.is_fragment() ? from.whole_bytes : size;
    put_header({.body_checksum = body_.finish(),
                .parcel = ParcelHeader::fragment(whole, position_in(key), 0, size, from.tag),
                .encoding = encoding,
                .first = key,
                .last = position_in(key)});
    flush_if_full();
}

void SortedRunWriter::close_page() {
    if (page_.records == 0) return;
    page_.slices = static_cast<std::uint32_t>(index_.size());
    if (page_.record_bytes == ParcelHeader::varied) offsets_.push_back(page_.data_bytes);
    put(bytes_of(std::uint32_t{0}).first(page_.offsets_at() - page_.data_bytes));
    put(std::as_bytes(std::span(offsets_)));
    put(std::as_bytes(std::span(index_)));
    put(std::as_bytes(std::span(origins_)));
    const auto encoding = compresses() ? compress_page() : Encoding{};
    checksum_buffered();
    put_header({.body_checksum = body_.finish(),
                .parcel = page_,
                .encoding = encoding,
                .first = key_of(index_.front().position, origins_.front()),
                .last = index_.back().position});
    flush_if_full();

    page_ = {};
    offsets_.clear();
    index_.clear();
    origins_.clear();
}

/// The whole body is in the buffer, and is compressed where it lies.
Encoding SortedRunWriter::compress_page() {
    const ByteView body(buffer_ + summed_, used_ - summed_);
    used_ = summed_;
    return compressor_.compress(body, [&](ByteView part) {
        std::memmove(buffer_ + used_, part.data(), part.size());
        used_ += part.size();
    });
}

void SortedRunWriter::open_page() {
    offset_ = run_->file->size() + queued_bytes_;
    header_ = buffer_ + used_;
    queue(header_, sizeof(PageHeader));
    used_ += sizeof(PageHeader);
    summed_ = used_;
}

void SortedRunWriter::put_header(PageHeader header) {
    header.floor = std::exchange(floor_, header.last + 1);
    header.own_checksum = header.checksum_at(offset_);
    if (offset_ < run_->file->size()) {
        run_->file->overwrite(offset_, bytes_of(header));
    } else {
        std::memcpy(header_, &header, sizeof header);
    }
    saved_bytes_ += header.body_bytes() - header.stored_bytes();

    if (pages_++ % pages_per_fence_ != 0) return;
    auto& fences = run_->fences;
    fences.push_back({header.floor, offset_});
    if (fences.size() < geometry_.most_fences) return;
    for (std::size_t kept = 0; 2 * kept < fences.size(); ++kept) fences[kept] = fences[2 * kept];
    fences.resize((fences.size() + 1) / 2);
    pages_per_fence_ *= 2;
}

void SortedRunWriter::put(ByteView bytes) {
    copy_bytes(buffer_ + used_, bytes.data(), bytes.size());
    used_ += bytes.size();
}

/// Checksums and queues all new bytes in the buffer. One large step is much faster than many small.
void SortedRunWriter::checksum_buffered() {
    if (summed_ == used_) return;
    body_.add({buffer_ + summed_, used_ - summed_});
    queue(buffer_ + summed_, used_ - summed_);
    summed_ = used_;
}

void SortedRunWriter::queue(const std::byte* data, std::size_t bytes) {
    queued_bytes_ += bytes;
    if (!queued_.empty() &&
        static_cast<std::byte*>(queued_.back().iov_base) + queued_.back().iov_len == data) {
        queued_.back().iov_len += bytes;
    } else {
        queued_.push_back({const_cast<std::byte*>(data), bytes});
    }
}

void SortedRunWriter::flush_if_full() {
    if (queued_bytes_ + sizeof(PageHeader) + geometry_.page > geometry_.write_buffer ||
        queued_.size() >= most_parts) {
        flush();
    }
}

void SortedRunWriter::flush() {
    if (stop_.load()) fail(ErrorCode::aborted, "stopped spilling");
    const auto start = Clock::now();
    run_->file->append(queued_);
    write_time_ += Clock::now() - start;
    queued_.clear();
    queued_bytes_ = 0;
    used_ = summed_ = 0;
}

}  // namespace faro::shuffle
