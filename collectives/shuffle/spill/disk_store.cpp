#include "collectives/shuffle/spill/disk_store.hpp"

#include "collectives/shuffle/spill/sorted_run_writer.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/gpu_memory.hpp"

namespace faro::shuffle {

DiskStore::DiskStore(Account& account, std::string directories, Compression compression,
                     std::shared_ptr<Trace> trace, Log log)
    : account_(account),
      geometry_(Geometry::plan(account.limit())),
      trace_(std::move(trace)),
      log_(log),
      listed_(std::move(directories)),
      compression_(compression),
      cache_(account, Use::records, geometry_, *trace_, read_) {}

std::shared_ptr<SortedRun> DiskStore::write(Parcels parcels, std::size_t bytes) {
    const Trace::Range traced(*trace_, "spill write", "bytes", bytes);

    return make_run(parcels, [&](SortedRunWriter& writer) {
        MergeHeap heap;
        std::vector<std::uint32_t> next_slices(parcels.size());
        for (std::size_t number = 0; number < parcels.size(); ++number) {
            const auto& parcel = *parcels[number];
            heap.push(key_of(parcel.index().front().position, parcel.origin()), number);
        }
        for (Key key = heap.key(); key != no_key; key = heap.key()) {
            const auto& parcel = *parcels[heap.top()];
            const auto index = parcel.index();
            const auto slice = next_slices[heap.top()]++;
            const RecordRange range{slice == 0 ? 0 : index[slice - 1].end, index[slice].end};
            parcel.on_gpu() ? write_from_gpu(writer, key, parcel, range)
                            : writer.add(key, parcel, range, true);
            // Each parcel is read in order, but the processor cannot follow so many streams.
            const auto next = reinterpret_cast<std::uintptr_t>(
                parcel.records({index[slice].end - 1, index[slice].end}).data);
            for (const std::size_t ahead : {192, 256})
                __builtin_prefetch(reinterpret_cast<const void*>(next + ahead));
            heap.advance(slice + 1 < index.size()
                             ? key_of(index[slice + 1].position, parcel.origin())
                             : no_key);
        }
    });
}

std::shared_ptr<SortedRun> DiskStore::merge(SortedRuns runs) {
    const Trace::Range traced(*trace_, "spill merge", "layers", runs.size());
    const auto inputs = std::make_shared<const SortedRuns>(std::move(runs));
    auto merged = make_run({}, [&](SortedRunWriter& writer) {
        PageCache pages(account_, Use::spilling, geometry_, *trace_, read_);
        Scan scan(inputs, pages, account_.limit());
        scan.seek(0);
        for (Key key = scan.key(); key != no_key; key = scan.key()) {
            if (scan.next_header().is_fragment()) {
                const auto [run, offset, header] = scan.take_fragment();
                writer.copy(run, offset, header);
                read_ += sizeof header + header.stored_bytes();
            } else {
                const auto [page, range] = scan.take_slice();
                writer.add(key, page->parcel, range, false);
            }
        }
    });
    merged->first_parcel = inputs->front()->first_parcel;
    merged->end_parcel = inputs->back()->end_parcel;
    return merged;
}

void DiskStore::write_from_gpu(SortedRunWriter& writer, Key key, const Parcel& parcel,
                               RecordRange range) {
    const auto& gpu = *account_.budget().gpu();
    for (; range.first < range.end; ++range.first) {
        const RecordRange one{range.first, range.first + 1};
        const auto record = parcel.records(one);
        if (record.first_bytes == 0) {
            writer.add(key, parcel, one, false);
            continue;
        }
        // Only a fragment has bytes of its record in the host part.
        const auto on_gpu = std::min(record.first_bytes, parcel.gpu().bytes);
        const auto fill = [&](std::size_t at, std::span<std::byte> target) {
            const auto some = std::min(target.size(), on_gpu - std::min(at, on_gpu));
            if (some > 0) gpu.copy(target.data(), record.data + at, some);
            if (some == target.size()) return;
            std::ranges::copy(parcel.host_bytes().subspan(at + some - on_gpu, target.size() - some),
                              target.data() + some);
        };
        writer.add_filled(key, record.first_bytes, parcel.header(), fill);
    }
}

std::unique_ptr<Scan> DiskStore::scan(std::shared_ptr<const SortedRuns> runs) {
    return std::make_unique<Scan>(std::move(runs), cache_, account_.limit());
}

void DiskStore::add_statistics(std::map<std::string, std::uint64_t>& numbers) const {
    numbers["disk_written_bytes"] = written_;
    numbers["disk_uncompressed_bytes"] = uncompressed_;
    numbers["disk_read_bytes"] = read_;
}

std::shared_ptr<SortedRun> DiskStore::make_run(const Parcels& fresh,
                                               const std::function<void(SortedRunWriter&)>& fill) {
    const auto buffer = account_.try_take(geometry_.write_buffer, Use::spilling);
    if (!buffer)
        throw StorageError(ErrorCode::out_of_resources, "has no memory left to spill with");
    const auto codec = choose_codec(
        compression_, {.output = write_cost_.get(), .lz4 = sampler_.lz4, .zstd = sampler_.zstd});
    // The write buffer and a merge's pages take the other half of the reserve.
    const bool for_zstd = codec != Codec::none && compression_ != Compression::lz4 &&
                          zstd_workspace_bytes() <= Budget::reserve(account_.limit()) / 2;
    const auto workspace =
        for_zstd ? account_.try_take(zstd_workspace_bytes(), Use::spilling) : Block();
    if (compression_ == Compression::automatic) {
        for (const auto& parcel : fresh) {
            if (!parcel->on_gpu()) sampler_.observe(parcel->host_bytes(), workspace.bytes());
        }
    }
    std::shared_ptr<SortedRun> run;
    write_somewhere([&](const std::shared_ptr<SpillFile>& file) {
        SortedRunWriter writer(file, geometry_, buffer.data(), Compressor(codec, workspace.bytes()),
                               stopped_);
        fill(writer);
        run = writer.finish();
        const auto bytes = run->end - run->begin;
        write_cost_.add(bytes, writer.write_time());
        uncompressed_ += bytes + writer.saved_bytes();
        written_ += bytes;
    });
    return run;
}

void DiskStore::write_somewhere(
    const std::function<void(const std::shared_ptr<SpillFile>&)>& write) {
    for (std::size_t attempt = 1;; ++attempt) {
        try {
            return write(next_file());
        } catch (const Error& error) {
            if (stopped_ || attempt >= directories_.size()) throw;
            log_.info("this rank {}; trying the next directory", error.what());
        }
    }
}

std::shared_ptr<SpillFile> DiskStore::next_file() {
    if (directories_.empty()) {
        directories_ = spill_directories(listed_);
        files_.resize(directories_.size());
        log_.info("a shuffle with a limit of {} spills to {}", format_bytes(account_.limit()),
                  join_texts(directories_, ", "));
        if (listed_.empty() && is_in_memory(directories_.front())) {
            log_.warn("spilling to {} frees no memory, since it is a tmpfs; set FARO_SPILL_DIR",
                      directories_.front());
        }
    }
    const auto number = next_directory_++ % directories_.size();
    auto file = files_[number].lock();
    if (!file) files_[number] = file = std::make_shared<SpillFile>(directories_[number]);
    return file;
}

}  // namespace faro::shuffle
