// The parcels that a rank holds in memory, by partition.
#pragma once

#include "collectives/shuffle/format/parcel.hpp"

#include <unordered_map>

namespace faro::shuffle {

/// One partition's records in one parcel. If the parcel is gone, they have been spilled.
struct ParcelSlice {
    std::weak_ptr<const Parcel> parcel;
    RecordRange range;
    Origin origin;
    /// The parcel's number, in order of arrival.
    std::uint64_t number;
    /// The first byte, for prefetching.
    const void* start;
};

/// The parcels in memory. They are added, the store is sealed, and then partitions are found and
/// dropped. A parcel is freed with its last partition, or when spilled. The caller locks.
class MemoryStore {
public:
    /// The parcels with numbers below `end`, in order of arrival.
    struct Oldest {
        Parcels parcels;
        std::uint64_t end = 0;
        std::uint64_t data_bytes = 0;
        /// The memory that they hold.
        std::size_t host_bytes = 0;
        std::size_t gpu_bytes = 0;
    };

    /// The private memory that describes one parcel: its Stored, its Parcel, the control blocks of
    /// its shared pointers, and its place in the lists of a spill or a reader.
    static constexpr std::size_t bookkeeping_bytes = 512;

    MemoryStore(Account& account, Positions owned, int rank) noexcept
        : account_(account), owned_(owned), rank_(rank) {}

    /// `block` holds the parcel's bytes, and keeps them counted until the parcel is freed.
    void add(std::shared_ptr<const Parcel> parcel, Block block, Block on_gpu = {});
    void seal();

    /// In reading order.
    [[nodiscard]] std::vector<ParcelSlice> find(Position position);
    /// Once at most for each position.
    void drop(Position position);
    /// Drops all positions but these, which have not been dropped.
    void keep_only(std::span<const Position> positions);

    /// About `bytes` of parcels, and at least one if there is one.
    [[nodiscard]] Oldest oldest(std::size_t bytes) const;
    void drop_oldest(std::uint64_t end) noexcept;

    /// The same for the parcels that are on the GPU, with their numbers.
    [[nodiscard]] std::vector<std::pair<std::uint64_t, std::shared_ptr<const Parcel>>>
    oldest_on_gpu(std::size_t bytes) const;
    /// Puts a copy in host memory in the place of such a parcel. False if that has been freed.
    bool replace(std::uint64_t number, std::shared_ptr<const Parcel> parcel, Block block);
    /// The parcel that has a slice now. Null if the slice is on disk.
    [[nodiscard]] std::shared_ptr<const Parcel> parcel_of(const ParcelSlice& slice);

    void drop_lookups() noexcept;

    /// These need no lock. The bytes of parcels, and of the host parts of those on the GPU, include
    /// their bookkeeping.
    [[nodiscard]] std::size_t parcel_bytes() const noexcept { return parcel_bytes_.load(); }
    [[nodiscard]] std::size_t host_part_bytes() const noexcept { return host_part_bytes_.load(); }
    [[nodiscard]] std::size_t gpu_bytes() const noexcept { return gpu_bytes_.load(); }
    [[nodiscard]] std::size_t lookup_bytes() const noexcept { return lookup_bytes_.load(); }

private:
    struct Stored {
        /// Declared first, so that they are destroyed last and their pages are pooled.
        Block block;
        Block on_gpu;
        std::shared_ptr<const Parcel> parcel;
        Origin origin = 0;
        std::uint64_t number = 0;
        std::size_t live_slices = 0;
    };
    struct Place {
        std::uint32_t parcel;
        RecordRange range;
    };

    [[nodiscard]] Stored* find_stored(Origin origin, std::uint64_t number) noexcept;
    [[nodiscard]] std::vector<const Stored*> by_age(bool only_on_gpu) const;
    void count(const Stored& stored) noexcept;
    void empty(Stored& stored) noexcept;
    void free_parcel(Stored& stored) noexcept;
    [[nodiscard]] std::span<const Place> places_of(Position position);
    [[nodiscard]] Block build_lookup(Positions band);
    template <class Visit>
    void visit_slices(Positions positions, Visit visit) const;

    Account& account_;
    Positions owned_;
    int rank_;

    /// By number, and once sealed by origin and then by number.
    std::vector<Stored> parcels_;
    bool sealed_ = false;
    std::uint64_t arrivals_ = 0;
    std::size_t live_slices_ = 0;
    std::size_t live_parcels_ = 0;
    std::atomic<std::size_t> parcel_bytes_ = 0;
    std::atomic<std::size_t> host_part_bytes_ = 0;
    std::atomic<std::size_t> gpu_bytes_ = 0;
    /// These count the bookkeeping against the limit. They are never taken, so they use no pages.
    std::list<Reservation> bookkeeping_;

    /// Searching every parcel for every partition is too slow. So the parcels are searched once for
    /// a band of neighbouring partitions, which gives a lookup table: where each partition's Places
    /// start, then the Places. The tables are a cache, and can be dropped at any time.
    std::size_t band_width_ = 1;
    std::unordered_map<Position, Block> lookups_;
    std::atomic<std::size_t> lookup_bytes_ = 0;
    std::vector<Place> uncached_;
};

}  // namespace faro::shuffle
