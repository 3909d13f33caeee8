#include "perf/peer_mpi.hpp"

#include <faro/mpi.hpp>

#include "lib/base/error.hpp"

#include <array>
#include <cstdlib>

namespace faro::perf {
namespace {

class World final : public Mpi {
public:
    void finalize() override { MPI_Finalize(); }

    std::string name() const override {
        std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
        int length = 0;
        MPI_Get_library_version(text.data(), &length);
        const std::string version(text.data());
        return version.substr(0, version.find_first_of(",\n"));
    }

    Communicator join() override { return from_mpi(MPI_COMM_WORLD); }

    void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

    void alltoallv(const MpiBlocks& send, const MpiBlocks& recv) override {
        MPI_Alltoallv(send.data, send.counts.data(), send.offsets.data(), MPI_BYTE, recv.data,
                      recv.counts.data(), recv.offsets.data(), MPI_BYTE, MPI_COMM_WORLD);
    }

    void allgather(const MpiBlocks& send, const MpiBlocks& recv) override {
        MPI_Allgather(send.data, send.counts[0], MPI_BYTE, recv.data, recv.counts[0], MPI_BYTE,
                      MPI_COMM_WORLD);
    }
};

}  // namespace

Mpi& Mpi::start() {
    const char* launched = std::getenv("OMPI_COMM_WORLD_SIZE");
    if (launched == nullptr) launched = std::getenv("PMI_SIZE");
    if (launched == nullptr && std::getenv("PMIX_RANK") == nullptr) {
        fail(ErrorCode::invalid_argument,
             "--compare-mpi needs MPI's launcher, as in `mpirun -np 2 faro-perf ...`");
    }
    static World world;
    MPI_Init(nullptr, nullptr);
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    // Under another MPI's launcher, each rank believes itself alone.
    if (launched != nullptr && launched != std::to_string(size)) {
        fail(ErrorCode::invalid_argument,
             "the launcher started {} ranks, but MPI sees {}; use the mpirun of {}", launched, size,
             world.name());
    }
    return world;
}

}  // namespace faro::perf
