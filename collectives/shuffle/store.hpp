// The parcels that a rank has received, by partition.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/shuffle/parcel.hpp"

#include <unordered_map>

namespace faro {

/// What one call of read() found: a partition's run in each parcel that has one, in reading order.
struct Records::Contents {
    struct Part {
        std::shared_ptr<const shuffle::Parcel> parcel;
        shuffle::Stretch stretch;
    };
    std::vector<Part> parts;
    Birthplace birthplace;
};

namespace shuffle {

/// Parcels are added, then the store is sealed, then partitions are read and released. A parcel is
/// freed with the last of its partitions. Any thread may call.
class Store {
public:
    Store(Account& account, Positions owned) noexcept : account_(account), owned_(owned) {}

    /// `block` holds the parcel's bytes, and counts for them until the store lets go.
    void add(std::shared_ptr<const Parcel> parcel, Block block);
    void seal();
    void clear() noexcept;

    /// Empty if the partition was released.
    [[nodiscard]] std::optional<Records::Contents> find(Position position);
    void release(Position position);

    [[nodiscard]] std::uint64_t received_bytes() const;

private:
    struct Kept {
        std::shared_ptr<const Parcel> parcel;
        Block block;
        std::size_t unreleased_runs = 0;
    };
    struct Place {
        std::uint32_t parcel;
        Stretch stretch;
    };

    [[nodiscard]] bool released(Position position) const noexcept;
    [[nodiscard]] std::span<const Place> places_of(Position position);
    [[nodiscard]] Block chart(Positions band);
    template <class Visit>
    void visit_runs(Positions positions, Visit visit) const;

    Account& account_;
    Positions owned_;

    mutable std::mutex mutex_;
    std::vector<Kept> kept_;
    std::size_t unreleased_runs_ = 0;
    std::vector<bool> released_;
    std::uint64_t received_bytes_ = 0;

    /// Searching every parcel for every partition would cost their product. So the parcels are
    /// searched once for a band of neighbouring partitions, and the result is kept as a chart:
    /// where each partition's Places start, then the Places. Charts can be dropped at any time.
    std::size_t band_width_ = 1;
    std::unordered_map<Position, Block> charts_;
    std::size_t chart_bytes_ = 0;
    std::vector<Place> uncharted_;
};

}  // namespace shuffle
}  // namespace faro
