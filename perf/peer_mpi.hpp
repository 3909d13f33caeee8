// The MPI that --compare-mpi measures faro against.
#pragma once

#include <faro/communicator.hpp>

#include <string>
#include <vector>

namespace faro::perf {

struct MpiBlocks {
    void* data = nullptr;
    std::vector<int> counts;
    std::vector<int> offsets;
};

/// Calls on MPI_COMM_WORLD.
class Mpi {
public:
    /// Initializes MPI. Throws if this build has none, or if its launcher did not start us.
    [[nodiscard]] static Mpi& start();

    /// Not a destructor's job: a rank that has failed would wait in it for the others.
    virtual void finalize() = 0;

    [[nodiscard]] virtual std::string name() const = 0;
    [[nodiscard]] virtual Communicator join() = 0;
    virtual void barrier() = 0;
    virtual void alltoallv(const MpiBlocks& send, const MpiBlocks& recv) = 0;
    virtual void allgather(const MpiBlocks& send, const MpiBlocks& recv) = 0;

protected:
    ~Mpi() = default;
};

}  // namespace faro::perf
