// What spilling costs: a shuffle with and without a limit, beside a plain write and read of its
// bytes in the same directory. Times run from the constructor until every byte has been read.
//
//     faro run -n 2 spill-perf DIRECTORY MEBIBYTES LIMIT_MEBIBYTES RECORD_BYTES PARTITIONS
//
// MEBIBYTES and the limit are for each rank.
#include <faro/faro.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <numeric>

namespace {

constexpr int rounds = 3;

struct Case {
    std::string directory;
    std::size_t bytes, limit, record_bytes, partitions;
};

/// The slowest rank's seconds, in the best round.
double time_of(faro::Communicator& comm, const std::function<void()>& body) {
    double best = 1e9;
    for (int round = 0; round < rounds; ++round) {
        comm.barrier();
        const auto start = std::chrono::steady_clock::now();
        body();
        std::array seconds{
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
        comm.allreduce(seconds, faro::Reduce::max);
        best = std::min(best, seconds[0]);
    }
    return best;
}

void shuffle(faro::Communicator& comm, const Case& plan, std::size_t limit) {
    faro::Shuffle shuffle(comm, {plan.partitions, limit, plan.directory});
    const std::vector<std::uint64_t> ones(plan.record_bytes / 8, 1);
    const auto records = plan.bytes / plan.record_bytes;
    for (std::uint64_t number = 0; number < records; ++number) {
        const auto hash = (number * 0x9e3779b97f4a7c15U) >> 32;
        shuffle.insert(hash * plan.partitions >> 32, std::as_bytes(std::span(ones)));
    }
    shuffle.finish();

    std::array<std::uint64_t, 1> sum{};
    for (const auto partition : shuffle.local_partitions()) {
        for (const faro::Record& record : shuffle.read(partition)) {
            const auto* words = reinterpret_cast<const std::uint64_t*>(record.data().data());
            sum[0] = std::accumulate(words, words + record.data().size() / 8, sum[0]);
        }
        shuffle.release(partition);
    }
    comm.allreduce(sum, faro::Reduce::sum);
    if (sum[0] != records * ones.size() * comm.size()) throw std::runtime_error("wrong result");
}

void write_and_read(const Case& plan) {
    const int file = open(plan.directory.c_str(), O_TMPFILE | O_RDWR, 0600);
    std::vector<char> block(faro::MiB, 1);
    bool good = file >= 0;
    for (const bool reading : {false, true}) {
        for (off_t at = 0; good && at < static_cast<off_t>(plan.bytes); at += faro::MiB) {
            good = (reading ? pread(file, block.data(), faro::MiB, at)
                            : pwrite(file, block.data(), faro::MiB, at)) == faro::MiB;
        }
    }
    if (!good) throw std::runtime_error("cannot write and read a file in " + plan.directory);
    close(file);
}

}  // namespace

int main(int argc, char** argv) try {
    const auto number = [&](int index) {
        return argc == 6 ? std::strtoul(argv[index], nullptr, 10) : 0;
    };
    if (number(2) == 0 || number(4) == 0 || number(4) % 8 != 0) {
        throw std::runtime_error(
            "give DIRECTORY MEBIBYTES LIMIT_MEBIBYTES RECORD_BYTES PARTITIONS; "
            "records are a multiple of 8 bytes");
    }
    const Case plan{argv[1], number(2) * faro::MiB, number(3) * faro::MiB, number(4), number(5)};
    auto comm =
        faro::Communicator::from_environment(faro::Options().set("memory_limit", "1024GiB"));
    const auto spilling = time_of(comm, [&] { shuffle(comm, plan, plan.limit); });
    const auto plain = time_of(comm, [&] { write_and_read(plan); });
    const auto in_memory = time_of(comm, [&] { shuffle(comm, plan, SIZE_MAX); });
    if (comm.rank() != 0) return 0;
    fmt::print(
        "in memory {:.2f} s, spilling {:.2f} s, plain write and read {:.2f} s: adds {:.2f}x\n",
        in_memory, spilling, plain, (spilling - in_memory) / plain);
} catch (const std::exception& error) {
    fmt::print(stderr, "spill-perf: {}\n", error.what());
    return 1;
}
