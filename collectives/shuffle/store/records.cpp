// Reading a partition, one RecordSpan at a time.
#include "collectives/shuffle/store/gpu_reader.hpp"
#include "collectives/shuffle/store/record_store.hpp"

namespace faro {

using detail::OpenPartition;
using namespace shuffle;

/// One pass over a partition.
class Records::Reading {
public:
    struct Found {
        std::shared_ptr<const std::byte> memory;
        RecordSpan span;
        Origin origin = 0;
        ByteView header{};
        /// Set if the span is still that of a parcel on the GPU, which `memory` keeps.
        const Parcel* on_gpu = nullptr;

        /// The first `size` bytes, as far as they are in the same memory as the first.
        [[nodiscard]] StoredBytes bytes(std::size_t size) const noexcept {
            if (on_gpu == nullptr) return {{memory, span.data}, size};
            return {{memory, span.data}, std::min(size, on_gpu->gpu().bytes), &on_gpu->gpu()};
        }
    };

    explicit Reading(std::shared_ptr<const OpenPartition> contents)
        : contents_(std::move(contents)),
          store_(*contents_->store),
          position_(contents_->position),
          gpu_(store_.gpu(), contents_->stream,
               contents_->original ? nullptr : store_.allocator()) {
        refuse_if_forked();
        try {
            view_ = store_.view(position_);
            if (view_.scan) view_.scan->seek(position_);
        } catch (...) {
            throw store_.read_error();
        }
    }
    Reading(const Reading&) = delete;
    Reading& operator=(const Reading&) = delete;

    ~Reading() {
        // A forked child's sorted runs would free disk space that is its parent's.
        if (store_.forked()) std::ignore = view_.scan.release();
        if (!view_.scan) return;
        try {
            store_.keep_scan(std::move(view_.scan));
        } catch (const std::bad_alloc&) {
            // The next reader makes its own.
        }
    }

    void refuse_if_forked() const {
        if (!store_.forked()) return;
        fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's Shuffle");
    }

    /// At the end, a span with no records.
    [[nodiscard]] Found next() {
        if (failure_) throw Error(*failure_);
        try {
            return find_next();
        } catch (...) {
            view_ = {};
            throw Error(failure_.emplace(store_.read_error()));
        }
    }

private:
    /// Slices to prefetch. With many partitions a slice is a record or two, and a cache miss.
    static constexpr std::size_t look_ahead = 8;

    Found find_next() {
        if (rest_.span.records > 0) return next_for_gpu();
        const auto* next = peek();
        if (next == nullptr) return {};
        if (next->whole_bytes > next->data_bytes) return reassemble(*next);
        if (next->tag.header_bytes > 0) return split_header(next->tag.header_bytes);
        auto found = take();
        if (wants_gpu(found.on_gpu != nullptr) && !contents_->original) {
            rest_ = std::move(found);
            return next_for_gpu();
        }
        if (found.on_gpu == nullptr) return found;
        const auto bytes = found.bytes(found.span.bytes(found.span.records));
        return with_data(found, contents_->original ? gpu_.lend(bytes) : on_host(bytes));
    }

    [[nodiscard]] bool wants_gpu(bool is_on_gpu) const noexcept {
        return contents_->stream && (is_on_gpu || !contents_->original);
    }

    [[nodiscard]] std::shared_ptr<const std::byte> on_host(const StoredBytes& bytes) const {
        if (bytes.gpu == nullptr) return bytes.memory;
        const auto copy = callers_memory(bytes.size);
        gpu_.download(copy.get(), bytes);
        return copy;
    }

    [[nodiscard]] std::shared_ptr<const std::byte> on_gpu(const StoredBytes& bytes) const {
        if (gpu_.can_lend(bytes)) return gpu_.lend(bytes);
        const auto copy = gpu_.allocate(bytes.size);
        gpu_.fill(copy.get(), bytes);
        return copy;
    }

    /// Moves the records to `data`. Their offsets and header stay in the memory that they were in.
    [[nodiscard]] static Found with_data(Found found, std::shared_ptr<const std::byte> data) {
        found.span.data = data.get();
        found.on_gpu = nullptr;
        if (found.span.offsets == nullptr && found.header.empty()) found.memory.reset();
        const auto both = std::make_shared<std::array<std::shared_ptr<const std::byte>, 2>>(
            std::array{std::move(found.memory), std::move(data)});
        found.memory = {both, found.span.data};
        return found;
    }

    /// Finds the next slice, on disk or else in `parcel_`. Returns the header of its parcel.
    const ParcelHeader* peek() {
        for (;; poll_local_messages()) {
            const auto* slice =
                next_slice_ < view_.slices.size() ? &view_.slices[next_slice_] : nullptr;
            if (view_.scan) {
                const auto key = view_.scan->key();
                origin_ = static_cast<Origin>(key);
                if (key <= key_of(position_, slice != nullptr ? slice->origin : UINT32_MAX)) {
                    return &view_.scan->next_header();
                }
            }
            if (slice == nullptr) return nullptr;
            origin_ = slice->origin;
            parcel_ = slice->parcel.lock();
            if (!parcel_) parcel_ = store_.parcel_of(*slice);
            if (parcel_) return &parcel_->header();
        }
    }

    Found take() {
        if (parcel_) {
            if (next_slice_ + look_ahead < view_.slices.size()) {
                __builtin_prefetch(view_.slices[next_slice_ + look_ahead].start);
            }
            const auto span = parcel_->records(view_.slices[next_slice_++].range);
            const auto* const on_gpu = parcel_->on_gpu() ? parcel_.get() : nullptr;
            const auto parcel = std::move(parcel_);
            return {{parcel, span.data}, span, origin_, {}, on_gpu};
        }
        if (view_.scan->next_header().is_fragment()) {
            const auto bytes = view_.scan->next_header().data_bytes;
            auto memory = store_.disk_store().cache().borrow(
                bytes, contents_->stream ? Pinning::wanted : Pinning::none);
            view_.scan->read_fragment(memory.get());
            const RecordSpan span{memory.get(), 1, bytes};
            return {std::move(memory), span, origin_};
        }
        auto [page, range] = view_.scan->take_slice();
        const auto span = page->parcel.records(range);
        // The next slice of the same page.
        __builtin_prefetch(span.data + span.bytes(span.records));
        return {{std::move(page), span.data}, span, origin_};
    }

    /// Takes a fragment that is a whole record with a header.
    Found split_header(std::size_t header_bytes) {
        auto found = take();
        const auto data = found.bytes(found.span.first_bytes -= header_bytes);
        if (found.on_gpu == nullptr) {
            found.header = {found.span.data + data.size, header_bytes};
        } else {
            found.header = found.on_gpu->host_bytes();
            // The header must not keep the parcel's GPU memory, which a copy has no need of.
            found.memory = found.on_gpu->host_memory();
        }
        return with_data(found, wants_gpu(data.gpu != nullptr) ? on_gpu(data) : on_host(data));
    }

    /// Joins the fragments of a record, outside the memory limit, which the record may exceed.
    Found reassemble(const ParcelHeader first) {
        const auto origin = origin_;
        const auto size = first.whole_bytes - first.tag.header_bytes;
        const bool to_gpu = wants_gpu(parcel_ && parcel_->on_gpu());
        // Allocating may spill this very parcel, and must then be able to free its memory.
        parcel_.reset();
        const auto data = to_gpu ? gpu_.allocate(size) : callers_memory(size);
        const auto header = callers_memory(first.tag.header_bytes);
        for (std::size_t done = 0; done < first.whole_bytes;) {
            const auto* next = peek();
            if (next == nullptr || origin_ != origin || next->whole_bytes != first.whole_bytes ||
                next->data_bytes > first.whole_bytes - done) {
                const auto source = source_of(origin);
                blame(source, ErrorCode::mismatch, "rank {} sent {} bytes of a record of {}",
                      source, done, first.whole_bytes);
            }
            const std::size_t bytes = next->data_bytes;
            const auto at = std::min(done, size);
            const auto of_data = std::min(bytes, size - at);
            if (!parcel_ && !to_gpu && of_data == bytes) {
                view_.scan->read_fragment(data.get() + at);
            } else {
                const auto part = take().bytes(bytes);
                to_gpu ? gpu_.fill(data.get() + at, part.part(0, of_data))
                       : gpu_.download(data.get() + at, part.part(0, of_data));
                gpu_.download(header.get() + (done - at), part.part(of_data, bytes));
            }
            done += bytes;
        }
        return with_data(
            {header, {nullptr, 1, size, nullptr}, origin, {header.get(), first.tag.header_bytes}},
            data);
    }

    /// Takes the first record off `rest_`.
    Found next_for_gpu() {
        auto& span = rest_.span;
        const auto size = span.bytes(1);
        const auto memory = on_gpu(rest_.bytes(size));
        span.data += size;
        if (span.offsets != nullptr) ++span.offsets;
        if (--span.records == 0) rest_.memory.reset();
        return {memory, {memory.get(), 1, size, nullptr}, rest_.origin};
    }

    /// Adds the runs that were spilled since this pass began, and continues in them.
    void poll_local_messages() {
        const auto runs = store_.runs_from(view_.frontier);
        if (runs.empty()) fail(ErrorCode::system, "lost track of a spilled parcel");
        if (!view_.scan) view_.scan = store_.disk_store().scan(std::make_shared<SortedRuns>());
        auto& slices = view_.slices;
        for (const auto& run : runs) {
            const auto spilled = [&](const ParcelSlice& slice) {
                return run->first_parcel <= slice.number && slice.number < run->end_parcel;
            };
            std::size_t read = 0;
            for (const auto& slice : std::span(slices).first(next_slice_)) {
                if (spilled(slice)) read += slice.range.end - slice.range.first;
            }
            const auto unread = slices.begin() + static_cast<std::ptrdiff_t>(next_slice_);
            slices.erase(std::remove_if(unread, slices.end(), spilled), slices.end());
            view_.scan->add_run(run, position_, read);
            view_.frontier = run->end_parcel;
        }
    }

    std::shared_ptr<const OpenPartition> contents_;
    RecordStore& store_;
    Position position_;
    GpuReader gpu_;
    RecordStore::View view_;
    std::size_t next_slice_ = 0;

    /// The result of peek().
    std::shared_ptr<const Parcel> parcel_;
    Origin origin_ = 0;
    /// Records that have yet to be given one by one, in GPU memory.
    Found rest_;
    std::optional<Error> failure_;
};

void Records::Iterator::start(std::shared_ptr<const OpenPartition> contents) {
    reading_ = std::make_shared<Reading>(std::move(contents));
    next_piece();
}

void Records::Iterator::next_piece() {
    // If this throws, the iterator is not at the end, and advancing it comes here again.
    left_ = 1;
    reading_->refuse_if_forked();
    // First, so that the next page can take this one's place.
    record_ = {};
    auto [memory, span, origin, header, on_gpu] = reading_->next();
    left_ = span.records;
    if (left_ == 0) return reading_.reset();

    ++piece_;
    offsets_ = span.offsets;
    record_.memory_ = std::move(memory);
    record_.data_ = span.data;
    record_.size_ = span.first_bytes;
    record_.header_ = header;
    record_.source_ = source_of(origin);
}

}  // namespace faro
