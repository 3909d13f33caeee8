#include "collectives/table/planned/sample.hpp"

#include "collectives/table/planned/steps.hpp"
#include "lib/arrow/hash.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// The most that the samples of all ranks take on the wire. It is outside the memory limit.
constexpr std::uint64_t most_sample_bytes = 128 * MiB;

/// What precedes a key on the wire.
struct EntryHeader {
    std::uint64_t prefix;
    std::uint64_t row;
    std::uint32_t stratum;
    std::uint32_t key_bytes;
};

std::uint64_t scaled(std::uint64_t value, std::uint64_t times, std::uint64_t over) noexcept {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(value) * times / over);
}

/// Calls `use` with each entry whose stratum is a multiple of `step`.
template <class Use>
void read_entries(Reader reader, std::uint64_t step, Use use) {
    while (!reader.empty()) {
        const auto header = reader.get<EntryHeader>();
        const auto key = reader.get_bytes(header.key_bytes);
        if (header.stratum % step == 0) use(header, key);
    }
}

/// The digests of the ordered dictionaries in the keys. Their positions can only be compared if
/// every batch has the same.
struct DictionaryDigests {
    std::vector<std::uint64_t> known;

    void add(const std::vector<std::uint64_t>& more, const Comparison& comparison) {
        known.resize(std::max(known.size(), more.size()));
        for (std::size_t index = 0; index < more.size(); ++index) {
            if (known[index] == 0) known[index] = more[index];
            if (more[index] == 0 || more[index] == known[index]) continue;
            std::vector<std::string> names;
            for (const auto& column : comparison.columns) names.push_back(column.name);
            fail(ErrorCode::mismatch,
                 "the batches have different ordered dictionaries in {}, so their rows have no one "
                 "order; give every batch the same categories, or use their plain values",
                 quote_names(names));
        }
    }
};

/// One rank's part of a sample.
class Sampler {
public:
    Sampler(const BufferedTable& table, const Comparison& comparison, std::uint64_t wanted) noexcept
        : comparison_(comparison),
          rows_(table.total().rows),
          strata_(std::min({wanted, rows_, most_sample_bytes / sizeof(EntryHeader)})),
          share_(std::max(scaled(most_sample_bytes, table.local_rows(), rows_), 64 * KiB)),
          next_row_(table.first_row()),
          stratum_(scaled(next_row_, strata_, rows_)) {}

    void add(const KeyEncoder& encoder, const View* batch) {
        digests_.add(encoder.digest_dictionaries(batch), comparison_);
        const auto first = std::exchange(next_row_, next_row_ + batch->length);
        for (; stratum_ < strata_; ++stratum_) {
            const auto row = row_of(stratum_);
            if (row >= next_row_) return;
            if (row >= first && stratum_ % step_ == 0)
                take(encoder, batch, batch->offset + row - first, row);
        }
    }

    void write(Writer& blob) const {
        blob.put(step_).put_list(digests_.known).put_bytes(entries_.bytes());
    }

private:
    [[nodiscard]] std::uint64_t row_of(std::uint64_t stratum) const noexcept {
        const auto begin = scaled(stratum, rows_, strata_);
        const auto end = scaled(stratum + 1, rows_, strata_);
        return begin + XXH3_64bits(&stratum, sizeof stratum) % (end - begin);
    }

    void take(const KeyEncoder& encoder, const View* batch, std::uint64_t at, std::uint64_t row) {
        encoder.encode(batch, at, key_);
        if (key_.size() > most_sample_bytes) return;
        EntryHeader header{0, row, static_cast<std::uint32_t>(stratum_),
                           static_cast<std::uint32_t>(key_.size())};
        encoder.prefixes(batch, at, {&header.prefix, 1});
        entries_.put(header).put_bytes(as_bytes(key_));
        while (entries_.size() > share_ && step_ < strata_) {
            Writer fewer;
            read_entries(Reader(entries_.bytes()), step_ *= 2,
                         [&](const auto& kept, ByteView key) { fewer.put(kept).put_bytes(key); });
            entries_ = std::move(fewer);
        }
    }

    const Comparison& comparison_;
    std::uint64_t rows_;
    std::uint64_t strata_;
    /// The bytes that this rank's entries may take.
    std::uint64_t share_;
    std::uint64_t next_row_;
    std::uint64_t stratum_;
    /// Only strata that are multiples of this are sampled. It doubles when the keys are too long.
    std::uint64_t step_ = 1;
    Writer entries_;
    DictionaryDigests digests_;
    std::string key_;
};

}  // namespace

Sample::Sample(BufferedTable& table, const Comparison& comparison, std::uint64_t wanted) {
    if (table.total().rows == 0) return;
    blobs_ = gather_blobs(table.producer(), [&](Writer& blob) {
        Sampler sampler(table, comparison, wanted);
        table.scan(comparison,
                   [&](const auto& encoder, auto batch) { sampler.add(encoder, batch); });
        sampler.write(blob);
    });

    std::vector<Reader> readers(blobs_.begin(), blobs_.end());
    std::uint64_t step = 1;
    DictionaryDigests digests;
    try {
        for (auto& reader : readers) {
            step = std::max(step, reader.get<std::uint64_t>());
            digests.add(reader.get_list<std::uint64_t>(), comparison);
        }
    } catch (const Error& error) {
        throw table.producer().with_context(error);
    }
    for (const auto& reader : readers) {
        read_entries(reader, step, [&](const EntryHeader& header, ByteView key) {
            entries_.push_back({header.prefix, as_text(key), header.row});
        });
    }
    std::ranges::sort(entries_);
}

std::size_t Sample::end_of_run(std::size_t start) const noexcept {
    auto end = start + 1;
    while (end < entries_.size() && entries_[end].key == entries_[start].key) ++end;
    return end;
}

}  // namespace faro::table
