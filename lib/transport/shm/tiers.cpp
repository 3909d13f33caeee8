#include "lib/transport/shm/tiers.hpp"

#include <algorithm>

namespace faro::shm {

Tuning::Tuning(const Caches& caches, std::size_t ranks, bool crowded) noexcept
    : cache_share_(caches.last_level_bytes / std::min(ranks, caches.last_level_sharers)),
      shared_from_(crowded ? 32 * KiB : 4 * KiB),
      single_copy_from_(caches.private_bytes / 8),
      ring_bytes_(caches.private_bytes),
      chunk_bytes_(caches.private_bytes / 8) {}

Tier Tuning::choose(const Shipment& shipment) const noexcept {
    const auto fits = shipment.readers == 1 ? mailbox_bytes : first_line_bytes;
    if (shipment.bytes <= fits) return Tier::mailbox;
    if (shipment.in_heap && shipment.bytes >= shared_from_) return Tier::shared;
    const bool direct = shipment.readable && shipment.readers == 1 && !shipment.streaming;
    return direct && shipment.bytes >= single_copy_from_ ? Tier::single_copy : Tier::chunks;
}

}  // namespace faro::shm
