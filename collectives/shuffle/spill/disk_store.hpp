// A shuffle's spill files.
#pragma once

#include "collectives/shuffle/format/codec_choice.hpp"
#include "collectives/shuffle/spill/scan.hpp"

namespace faro::shuffle {

class SortedRunWriter;

/// The writer and reader of sorted runs. It uses the directories in turn, and throws StorageError.
class DiskStore {
public:
    /// `directories` is as the user gave it, and may be empty.
    DiskStore(Account& account, std::string directories, Compression compression,
              std::shared_ptr<Trace> trace, Log log);

    [[nodiscard]] const Geometry& geometry() const noexcept { return geometry_; }
    [[nodiscard]] PageCache& cache() noexcept { return cache_; }
    [[nodiscard]] const PageCache& cache() const noexcept { return cache_; }

    /// Only for a spill action. `parcels` are in order of arrival, and have `bytes` of records.
    [[nodiscard]] std::shared_ptr<SortedRun> write(Parcels parcels, std::size_t bytes);
    [[nodiscard]] std::shared_ptr<SortedRun> merge(SortedRuns runs);

    /// Makes the two calls above throw, also one that is running.
    void stop() noexcept { stopped_ = true; }

    [[nodiscard]] std::unique_ptr<Scan> scan(std::shared_ptr<const SortedRuns> runs);

    [[nodiscard]] Trace& trace() const noexcept { return *trace_; }
    void add_statistics(std::map<std::string, std::uint64_t>& numbers) const;

private:
    /// `fresh` has the parcels of the run, unless it is a merge.
    [[nodiscard]] std::shared_ptr<SortedRun> make_run(
        const Parcels& fresh, const std::function<void(SortedRunWriter&)>& fill);
    void write_from_gpu(SortedRunWriter& writer, Key key, const Parcel& parcel, RecordRange range);
    void write_somewhere(const std::function<void(const std::shared_ptr<SpillFile>&)>& write);
    [[nodiscard]] std::shared_ptr<SpillFile> next_file();

    Account& account_;
    Geometry geometry_;
    std::shared_ptr<Trace> trace_;
    Log log_;

    std::string listed_;
    /// Found on the first spill. A file lasts as long as its sorted runs.
    std::vector<std::string> directories_;
    std::vector<std::weak_ptr<SpillFile>> files_;
    std::size_t next_directory_ = 0;

    Compression compression_;
    CodecSampler sampler_;
    /// The kernel slows a writer down in bursts, so a window must be long enough to hold some.
    RecentCost write_cost_{16 * MiB};

    std::atomic<bool> stopped_ = false;
    std::atomic<std::uint64_t> written_ = 0;
    std::atomic<std::uint64_t> uncompressed_ = 0;
    std::atomic<std::uint64_t> read_ = 0;
    PageCache cache_;
};

}  // namespace faro::shuffle
