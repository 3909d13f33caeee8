#include "collectives/shuffle/gpu/gpu_parcel.hpp"

#include "collectives/shuffle/format/protocol.hpp"

namespace faro::shuffle {

std::vector<ByteView> GpuParcel::sources() const {
    std::vector<ByteView> ranges;
    for (std::size_t insert = 0; const auto& record : records) {
        if (record.gpu.empty()) continue;
        if (std::exchange(insert, record.insert_number) != record.insert_number || ranges.empty() ||
            ranges.back().data() + ranges.back().size() != record.gpu.data()) {
            ranges.push_back(record.gpu);
        } else {
            ranges.back() = {ranges.back().data(), ranges.back().size() + record.gpu.size()};
        }
    }
    return ranges;
}

Bytes GpuParcel::host_part() const {
    if (header.is_fragment()) return {records[0].host.begin(), records[0].host.end()};
    Bytes part(header.bytes() - header.host_part_at());
    write_offsets_and_index(header, entries, part.data());
    return part;
}

std::vector<GpuParcel> cut_into_parcels(std::span<const GpuRecord> records, int rank,
                                        std::uint32_t slot, std::size_t most) {
    std::vector<GpuParcel> parcels;
    const auto add_fragment = [&](GpuRecord part) {
        const auto bytes = static_cast<std::uint32_t>(part.gpu.size() + part.host.size());
        const auto header =
            ParcelHeader::fragment(part.whole_bytes, part.position, slot, bytes, part.tag);
        parcels.push_back({rank, header, {part}, {}});
    };
    const auto fits = [&](std::size_t bytes, std::size_t count) {
        const auto overhead = parcel_overhead(count, 1);
        return bytes + overhead <= most && overhead <= longest_host_part;
    };
    for (auto record : records) {
        const auto size = record.gpu.size();
        if (record.whole_bytes == 0 && fits(size, 1)) {
            if (parcels.empty() || parcels.back().header.is_fragment() ||
                !fits(parcels.back().header.data_bytes + size, parcels.back().records.size() + 1)) {
                parcels.push_back({rank, {}, {}, {}});
            }
            auto& open = parcels.back();
            open.records.push_back(record);
            open.entries.push_back(
                {record.position, open.header.data_bytes, static_cast<std::uint32_t>(size)});
            open.header.data_bytes += open.entries.back().size;
            continue;
        }
        if (record.whole_bytes == 0) record.whole_bytes = size;
        if (size + record.host.size() <= most && record.host.size() <= longest_host_part) {
            add_fragment(record);
            continue;
        }
        for (const auto side : {&GpuRecord::gpu, &GpuRecord::host}) {
            const auto all = record.*side;
            for (std::size_t at = 0; at < all.size(); at += most) {
                GpuRecord part{record.position, {}, {}, record.whole_bytes, record.tag};
                part.*side = all.subspan(at, std::min(most, all.size() - at));
                add_fragment(part);
            }
        }
    }
    for (auto& parcel : parcels) {
        if (!parcel.header.is_fragment()) parcel.header = measure(parcel.entries, slot);
    }
    return parcels;
}

}  // namespace faro::shuffle
