// Sorts 100-byte records by their 10-byte keys, however little memory there is.
//
//     FARO_MEMORY_LIMIT=256MiB faro run -n 4 terasort GIGABYTES [OUTPUT]
//
// The records are made up as they are needed. With OUTPUT, each rank writes its part of the result
// to OUTPUT.<rank>.
#include <faro/faro.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <utility>

namespace {

using Row = std::array<unsigned char, 100>;
/// A row's first 10 bytes, as numbers that compare in the same order.
using Key = std::array<std::uint64_t, 2>;

/// A partition is sorted in memory, so this is what a rank needs beside its limit.
constexpr std::uint64_t rows_per_partition = 200'000;
constexpr std::uint64_t samples_per_partition = 256;

std::uint64_t mix(std::uint64_t value) {
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15U;
    value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9U;
    return value ^ value >> 32;
}

/// A random key, the row's number, and filler.
Row make_row(std::uint64_t number) {
    const std::array random{mix(2 * number + 1), mix(2 * number + 2)};
    Row row;
    row.fill(static_cast<unsigned char>('A' + number % 26));
    std::memcpy(row.data(), random.data(), 10);
    std::memcpy(row.data() + 10, &number, sizeof number);
    return row;
}

Key key_of(const Row& row) {
    std::uint64_t high = 0;
    std::memcpy(&high, row.data(), sizeof high);
    return {__builtin_bswap64(high), row[8] * 256U + row[9]};
}

/// How many rows have passed, and a sum of their hashes, which no order changes.
struct Tally {
    std::array<std::uint64_t, 2> sums{};

    void add(const Row& row) {
        sums[0] += 1;
        sums[1] +=
            std::hash<std::string_view>()({reinterpret_cast<const char*>(row.data()), row.size()});
    }
};

/// The first key of each partition but the first, from a sample of every rank's rows.
std::vector<Key> find_splitters(faro::Communicator& comm, std::uint64_t first, std::uint64_t end,
                                std::size_t partitions) {
    const auto step = 1 + (end - first) * comm.size() / (samples_per_partition * partitions);
    std::vector<Key> mine;
    for (auto number = first; number < end; number += step)
        mine.push_back(key_of(make_row(number)));
    const auto all = comm.allgatherv(mine);

    std::vector<Key> sample(all.values().begin(), all.values().end());
    std::sort(sample.begin(), sample.end());
    std::vector<Key> splitters;
    for (std::size_t partition = 1; partition < partitions && !sample.empty(); ++partition) {
        splitters.push_back(sample[partition * sample.size() / partitions]);
    }
    return splitters;
}

/// Gives the rows of this rank's partitions to `use`, in the order of their keys.
template <class Use>
void sort_partitions(faro::Shuffle& shuffle, Use use) {
    std::vector<Row> rows;
    std::vector<std::pair<Key, std::size_t>> order;
    for (const auto partition : shuffle.local_partitions()) {
        rows.clear();
        order.clear();
        for (const faro::Record& record : shuffle.read(partition)) {
            std::memcpy(rows.emplace_back().data(), record.data().data(), sizeof(Row));
            order.emplace_back(key_of(rows.back()), order.size());
        }
        shuffle.release(partition);
        std::sort(order.begin(), order.end());
        for (const auto& [key, index] : order) use(rows[index]);
    }
}

bool terasort(faro::Communicator& comm, std::uint64_t rows, const std::string& output) {
    const auto started = std::chrono::steady_clock::now();
    const std::uint64_t ranks = comm.size();
    const auto first = rows * comm.rank() / ranks;
    const auto end = rows * (comm.rank() + 1) / ranks;
    std::ofstream file;
    const auto path = output + '.' + std::to_string(comm.rank());
    if (!output.empty()) file.open(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot write " + path);

    // Each rank owns a stretch of partitions, so the result is in order from rank to rank.
    const auto per_rank = 1 + rows / ranks / rows_per_partition;
    faro::ShuffleOptions options{.partitions = per_rank * ranks};
    for (int rank = 0; rank < comm.size(); ++rank) {
        options.owners.insert(options.owners.end(), per_rank, rank);
    }
    const auto splitters = find_splitters(comm, first, end, options.partitions);

    faro::Shuffle shuffle(comm, options);
    Tally before;
    for (auto number = first; number < end; ++number) {
        const auto row = make_row(number);
        before.add(row);
        const auto above = std::upper_bound(splitters.begin(), splitters.end(), key_of(row));
        shuffle.insert(above - splitters.begin(), std::as_bytes(std::span(row)));
    }
    shuffle.finish();

    Tally after;
    std::vector<Key> ends;
    std::array<std::uint64_t, 1> inversions{};
    sort_partitions(shuffle, [&](const Row& row) {
        const auto key = key_of(row);
        if (ends.empty()) ends = {key, key};
        if (key < std::exchange(ends[1], key)) ++inversions[0];
        after.add(row);
        if (file.is_open()) file.write(reinterpret_cast<const char*>(row.data()), sizeof row);
    });
    if (!file.flush()) throw std::runtime_error("cannot write " + path);

    const auto all_ends = comm.allgatherv(ends);
    std::array spilled{shuffle.statistics().at("spilled_bytes")};
    std::array peak{shuffle.statistics().at("peak_bytes")};
    comm.allreduce(before.sums, faro::Reduce::sum);
    comm.allreduce(after.sums, faro::Reduce::sum);
    comm.allreduce(inversions, faro::Reduce::sum);
    comm.allreduce(spilled, faro::Reduce::sum);
    comm.allreduce(peak, faro::Reduce::max);
    const bool valid = before.sums == after.sums && inversions[0] == 0 &&
                       std::is_sorted(all_ends.values().begin(), all_ends.values().end());
    if (comm.rank() != 0) return valid;

    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - started;
    std::cout << "sorted " << after.sums[0] << " records in " << time.count() << " s\n"
              << "spilled " << spilled[0] / faro::MiB << " MiB, and held at most "
              << peak[0] / faro::MiB << " MiB on a rank\n"
              << "order and checksum are " << (valid ? "valid" : "WRONG") << '\n';
    return valid;
}

}  // namespace

int main(int argc, char** argv) {
    char* rest = nullptr;
    const double gigabytes = argc > 1 ? std::strtod(argv[1], &rest) : -1;
    if (argc > 3 || !(gigabytes >= 0 && gigabytes <= 1e6) || rest == argv[1] || *rest != 0) {
        std::cerr << "usage: terasort GIGABYTES [OUTPUT]\n";
        return 2;
    }

    // Outlives the handler, so that the cause is printed before the other ranks hear of it.
    std::optional<faro::Communicator> comm;
    try {
        comm = faro::Communicator::from_environment();
        const auto rows = static_cast<std::uint64_t>(std::llround(gigabytes * 1e9 / sizeof(Row)));
        return terasort(*comm, rows, argc > 2 ? argv[2] : "") ? 0 : 1;
    } catch (const std::exception& error) {
        std::cerr << "terasort: " + std::string(error.what()) + '\n';
        if (comm) comm->abort(error.what());
        return 1;
    }
}
