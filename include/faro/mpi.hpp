// A communicator from an MPI one. Header-only, so it works with whichever MPI the program uses.
#pragma once

#include <faro/faro.hpp>

#include <mpi.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace faro {
namespace detail {

inline void check_mpi(int result, const char* call) {
    if (result == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
    int length = 0;
    MPI_Error_string(result, text.data(), &length);
    throw Error(ErrorCode::system, std::string("from_mpi: ") + call + " failed: " + text.data());
}

/// Calls PMPI, because libfaro-mpi may have taken over MPI_Allgather.
inline std::vector<std::string> mpi_allgather(MPI_Comm comm, int size, const std::string& mine) {
    const auto ranks = static_cast<std::size_t>(size);
    const std::uint64_t length = mine.size();
    std::vector<std::uint64_t> lengths(ranks);
    check_mpi(PMPI_Allgather(&length, 1, MPI_UINT64_T, lengths.data(), 1, MPI_UINT64_T, comm),
              "MPI_Allgather");

    std::vector<int> counts(ranks);
    std::vector<int> offsets(ranks);
    std::uint64_t total = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
        counts[rank] = static_cast<int>(lengths[rank]);
        offsets[rank] = static_cast<int>(total);
        total += lengths[rank];
    }
    if (total > std::uint64_t{std::numeric_limits<int>::max()}) {
        throw Error(ErrorCode::unsupported, "from_mpi: the ranks' addresses exceed 2 GiB");
    }
    std::string all(total, '\0');
    check_mpi(PMPI_Allgatherv(mine.data(), static_cast<int>(length), MPI_BYTE, all.data(),
                              counts.data(), offsets.data(), MPI_BYTE, comm),
              "MPI_Allgatherv");

    std::vector<std::string> blobs(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
        blobs[rank] = all.substr(static_cast<std::size_t>(offsets[rank]), lengths[rank]);
    }
    return blobs;
}

}  // namespace detail

/// Collective over `comm`, an intracommunicator; ranks keep their numbers. MPI is used only during
/// this call, so the result may outlive `comm`, and MPI_Finalize.
inline Communicator from_mpi(MPI_Comm comm, const Options& options = {}) {
    const auto require = [](bool holds, const char* otherwise) {
        if (!holds) throw Error(ErrorCode::invalid_argument, std::string("from_mpi: ") + otherwise);
    };
    int started = 0;
    int finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    require(started != 0, "call MPI_Init first, or use Communicator::from_environment");
    require(finished == 0, "MPI_Finalize has been called; make the communicator before it");
    require(comm != MPI_COMM_NULL, "the communicator is MPI_COMM_NULL; only its members may call");

    int inter = 0;
    int rank = 0;
    int size = 0;
    detail::check_mpi(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter");
    require(inter == 0, "this is an intercommunicator; join its groups with MPI_Intercomm_merge");
    detail::check_mpi(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank");
    detail::check_mpi(MPI_Comm_size(comm, &size), "MPI_Comm_size");
    return Communicator::from_allgather(
        rank, size,
        [=](const std::string& mine) { return detail::mpi_allgather(comm, size, mine); }, options);
}

}  // namespace faro
