#include "collectives/shuffle/format/codec_choice.hpp"

#include <algorithm>
#include <ctime>

namespace faro::shuffle {
namespace {

/// A heavier codec must take less than this share of the time, since all costs are estimates.
constexpr double clear_gain = 0.9;

/// A sample of 64 KiB in 8 MiB takes under 1% of a shuffle's time. It has several slices, because
/// the columns of a table lie one after another, and differ.
constexpr std::size_t bytes_between_samples = 8 * MiB;
constexpr std::size_t sample_slices = 8;
constexpr std::size_t slice_bytes = 8 * KiB;
constexpr double sample_weight = 1.0 / 3;

/// On TPC-H's lineitem, both codecs decompress in about a third of the time that they compress in.
constexpr double round_trip_factor = 4.0 / 3;

/// Unlike the wall clock, this leaves out other threads, which would dwarf a sample's time.
std::chrono::nanoseconds thread_time() noexcept {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

void measure(Compressor compressor, std::span<const ByteView> slices,
             std::optional<CodecCost>& average) {
    double original = 0;
    double compressed = 0;
    const auto start = thread_time();
    for (const auto slice : slices) {
        original += static_cast<double>(slice.size());
        compressor.compress(slice,
                            [&](ByteView part) { compressed += static_cast<double>(part.size()); });
    }
    const auto time = round_trip_factor * static_cast<double>((thread_time() - start).count());
    const CodecCost sample{compressed / original, time / original};
    const auto before = average.value_or(sample);
    average = {before.size + sample_weight * (sample.size - before.size),
               before.time + sample_weight * (sample.time - before.time)};
}

}  // namespace

Codec choose_codec(Compression setting, const Costs& costs) noexcept {
    if (setting == Compression::lz4) return Codec::lz4;
    if (setting == Compression::zstd) return Codec::zstd;
    if (setting == Compression::none || !costs.output) return Codec::none;

    const auto time = [&, output = *costs.output](CodecCost codec, double overlap) {
        const auto busy = costs.work + codec.time;
        const auto carrying = output * codec.size;
        return busy + carrying - overlap * std::min(busy, carrying);
    };
    auto best = Codec::none;
    auto best_time = time({}, costs.overlap);
    const auto consider = [&](Codec codec, const std::optional<CodecCost>& cost) {
        // Without the test of size, the overlap alone could choose a codec that gains nothing.
        if (!cost || !cost->compresses()) return;
        const auto its_time = time(*cost, costs.compressed_overlap);
        if (its_time >= clear_gain * best_time) return;
        best = codec;
        best_time = its_time;
    };
    consider(Codec::lz4, costs.lz4);
    consider(Codec::zstd, costs.zstd);
    return best;
}

void RecentCost::add(std::size_t bytes, Duration time) noexcept {
    bytes_ += bytes;
    time_ += time;
    if (bytes_ < window_bytes_) return;
    costs_[windows_++ % costs_.size()] =
        static_cast<double>(time_ / 1ns) / static_cast<double>(bytes_);
    bytes_ = 0;
    time_ = {};
}

std::optional<double> RecentCost::get() const noexcept {
    if (windows_ == 0) return std::nullopt;
    return std::ranges::min(std::span(costs_).first(std::min(windows_, costs_.size())));
}

void CodecSampler::observe(ByteView data, std::span<std::byte> workspace) {
    if (data.size() <= bytes_until_sample_) {
        bytes_until_sample_ -= data.size();
        return;
    }
    bytes_until_sample_ = bytes_between_samples;
    const auto length = std::min(data.size(), slice_bytes);
    std::vector<ByteView> slices(std::min(sample_slices, data.size() / length));
    for (auto& slice : slices) {
        // Steps of the golden ratio spread evenly, and keep in step with no layout of the data.
        phase_ += 0x9e3779b9U;
        slice = data.subspan((data.size() - length) * phase_ >> 32, length);
    }
    measure(Compressor(Codec::lz4), slices, lz4);
    const Compressor heavier(Codec::zstd, workspace);
    if (heavier.codec() == Codec::zstd) {
        measure(heavier, slices, zstd);
    } else {
        // An old figure could choose zstd for data that has since changed.
        zstd.reset();
    }
}

}  // namespace faro::shuffle
