// faro's results equal MPI's own. The test starts this same program under mpirun.
#include <faro/mpi.hpp>

#include "tests/support/ranks.hpp"
#include "tests/support/trial.hpp"

#include <filesystem>
#include <numeric>

namespace faro::test {
namespace {

using Values = std::vector<std::int32_t>;

/// One division of a buffer, in faro's terms and in MPI's.
struct Division {
    Division(std::vector<int> lengths, Random& random)
        : counts(std::move(lengths)), displacements(counts.size()) {
        std::vector<std::size_t> order(counts.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random);
        for (const auto rank : order) {
            displacements[rank] = total + static_cast<int>(random() % 5);
            total = displacements[rank] + counts[rank];
        }
        sizes.assign(counts.begin(), counts.end());
        offsets.assign(displacements.begin(), displacements.end());
    }
    [[nodiscard]] Layout layout() const { return {sizes, offsets}; }

    std::vector<int> counts;
    std::vector<int> displacements;
    std::vector<std::size_t> sizes;
    std::vector<std::size_t> offsets;
    int total = 0;
};

void compare(Communicator& comm, MPI_Comm mpi, int count, Random& own) {
    const auto values = [&](int length) {
        Values drawn(length);
        // Small enough that no sum overflows, which MPI leaves undefined.
        for (auto& value : drawn) value = static_cast<std::int32_t>(own()) >> 8;
        return drawn;
    };
    const auto agree = [&](const char* name, int length, const auto& ours, const auto& theirs) {
        auto got = values(length);
        auto expected = got;
        ours(got);
        theirs(expected.data());
        EXPECT_TRUE(got == expected) << name << " of " << count << " on rank " << comm.rank();
    };
    const int size = comm.size();
    std::vector<int> out(size);
    std::vector<int> in(size);
    for (auto& length : out) length = count * static_cast<int>(own() % 3) / 2;
    MPI_Alltoall(out.data(), 1, MPI_INT, in.data(), 1, MPI_INT, mpi);
    const Division from(out, own);
    const Division into(in, own);
    MPI_Allgather(out.data(), 1, MPI_INT, in.data(), 1, MPI_INT, mpi);
    const Division gathered(in, own);
    const auto memory = values(std::max(from.total, count * size));
    const std::span send(memory);
    MPI_Datatype type = MPI_INT32_T;

    agree(
        "alltoallv", into.total,
        [&](Values& recv) { comm.alltoallv(send, from.layout(), recv, into.layout()); },
        [&](void* recv) {
            MPI_Alltoallv(send.data(), from.counts.data(), from.displacements.data(), type, recv,
                          into.counts.data(), into.displacements.data(), type, mpi);
        });
    agree(
        "alltoall", count * size,
        [&](Values& recv) { comm.alltoall(send.first(recv.size()), recv); },
        [&](void* recv) { MPI_Alltoall(send.data(), count, type, recv, count, type, mpi); });
    agree(
        "allgatherv", gathered.total,
        [&](Values& recv) { comm.allgatherv(send.first(out[0]), recv, gathered.layout()); },
        [&](void* recv) {
            MPI_Allgatherv(send.data(), out[0], type, recv, gathered.counts.data(),
                           gathered.displacements.data(), type, mpi);
        });
    agree(
        "allgather", count * size, [&](Values& recv) { comm.allgather(send.first(count), recv); },
        [&](void* recv) { MPI_Allgather(send.data(), count, type, recv, count, type, mpi); });
    agree(
        "broadcast", count, [&](Values& recv) { comm.broadcast(recv, count % size); },
        [&](void* recv) { MPI_Bcast(recv, count, type, count % size, mpi); });
    const std::array operations{MPI_SUM, MPI_MIN, MPI_MAX};
    agree(
        "allreduce", count,
        [&](Values& recv) { comm.allreduce(recv, static_cast<Reduce>(count % 3)); },
        [&](void* recv) {
            MPI_Allreduce(MPI_IN_PLACE, recv, count, type, operations.at(count % 3), mpi);
        });
}

void compare_as_a_rank() {
    MPI_Init(nullptr, nullptr);
    {
        auto comm = from_mpi(MPI_COMM_WORLD);
        const int color = comm.rank() % 2;
        auto part = comm.split(color, -comm.rank());
        MPI_Comm mpi_part = MPI_COMM_NULL;
        MPI_Comm_split(MPI_COMM_WORLD, color, -comm.rank(), &mpi_part);
        Random own(comm.rank());
        for (const int count : {0, 1, 8, 503, 4096, 30'001, 200'000}) {
            compare(comm, MPI_COMM_WORLD, count, own);
            compare(part, mpi_part, count, own);
        }
        MPI_Comm_free(&mpi_part);
    }
    MPI_Finalize();
}

TEST(Oracle, IsMpi) {
    if (std::getenv("ORACLE_RANK") != nullptr) return compare_as_a_rank();
    const auto result =
        run({"mpirun", "-np", "5", std::filesystem::read_symlink("/proc/self/exe")},
            {.environment = {"ORACLE_RANK=yes", "GTEST_OUTPUT", "GTEST_COLOR=no",
                             "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                             "OMPI_MCA_rmaps_base_oversubscribe=1"},
             .deadline = 3min});
    EXPECT_EQ(result.status, 0) << result;
    EXPECT_THAT(result.out, testing::HasSubstr("PASSED  ] 1 test"));
}

}  // namespace
}  // namespace faro::test
