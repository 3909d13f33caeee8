// Seeded records that any rank can make again, so that it knows what it must receive.
#pragma once

#include "tests/support/ranks.hpp"

#include <cstring>
#include <random>
#include <thread>

namespace faro::test {

using Blob = std::vector<std::byte>;

inline Blob blob(std::size_t size, std::uint64_t seed) {
    Blob bytes(size);
    for (std::size_t at = 0; at < size; at += sizeof seed) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        const auto word = seed ^ seed >> 32;
        std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
    }
    return bytes;
}

inline bool holds(const Record& record, const Blob& bytes) {
    return record.data().size() == bytes.size() &&
           (bytes.empty() || std::memcmp(record.data().data(), bytes.data(), bytes.size()) == 0);
}

inline void on_threads(std::size_t count, const std::function<void(std::size_t)>& body) {
    std::vector<std::jthread> threads;
    for (std::size_t number = 0; number < count; ++number) threads.emplace_back(body, number);
}

struct Workload {
    ShuffleOptions options;
    /// For each rank.
    std::size_t records = 0;
    std::function<std::size_t(std::mt19937_64&)> size = [](auto& random) { return random() % 70; };
    std::uint64_t seed = 1;
    Blob (*contents)(std::size_t size, std::uint64_t seed) = blob;

    struct Item {
        std::size_t partition;
        int source;
        std::size_t size;
        std::uint64_t seed;
    };

    [[nodiscard]] std::vector<Item> items_of(int source) const {
        std::mt19937_64 random(seed * 1000 + source);
        std::vector<Item> items;
        while (items.size() < records) {
            items.push_back({random() % options.partitions, source, size(random), random()});
        }
        return items;
    }

    void insert(Shuffle& shuffle, int source) const {
        for (const auto& item : items_of(source)) {
            shuffle.insert(item.partition, contents(item.size, item.seed));
        }
    }

    /// Compares this rank's partitions, and every byte and the order of their records.
    void check(const Shuffle& shuffle, int rank, int ranks) const {
        std::vector<std::size_t> owned;
        for (std::size_t partition = 0; partition < options.partitions; ++partition) {
            if (owner(partition, ranks) == rank) owned.push_back(partition);
        }
        ASSERT_TRUE(shuffle.local_partitions() == owned);

        std::multimap<std::size_t, Item> expected;
        for (int source = 0; source < ranks; ++source) {
            for (const auto& item : items_of(source)) {
                if (owner(item.partition, ranks) == rank) expected.emplace(item.partition, item);
            }
        }
        auto next = expected.begin();
        for (const auto partition : owned) {
            for (const Record& record : shuffle.read(partition)) {
                ASSERT_TRUE(next != expected.end() && next->first == partition)
                    << "a record is missing before, or extra in, partition " << partition;
                const auto& item = next++->second;
                ASSERT_EQ(record.source(), item.source) << "partition " << partition;
                ASSERT_TRUE(holds(record, contents(item.size, item.seed)))
                    << "partition " << partition << ", a record of " << item.size << " bytes";
            }
        }
        ASSERT_TRUE(next == expected.end()) << "records are missing at the end";
    }

    Shuffle run(Communicator& comm) const {
        Shuffle shuffle(comm, options);
        insert(shuffle, comm.rank());
        shuffle.finish();
        check(shuffle, comm.rank(), comm.size());
        return shuffle;
    }

private:
    [[nodiscard]] int owner(std::size_t partition, int ranks) const {
        return options.owners.empty() ? static_cast<int>(partition % ranks)
                                      : options.owners[partition];
    }
};

}  // namespace faro::test
