// An MPI program that knows nothing of faro. dropin_test.cpp runs its cases under mpiexec.
#pragma once

#include <gtest/gtest.h>
#include <mpi.h>

#include <atomic>

namespace program {

/// Calls to the four collectives that faro should have taken, and left to MPI.
inline std::atomic<int> taken = 0;
inline std::atomic<int> left = 0;

/// Calls to PMPI_Pack.
inline std::atomic<int> packs = 0;

inline int rank_in(MPI_Comm comm) {
    int rank = 0;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

inline int size_of(MPI_Comm comm) {
    int size = 0;
    MPI_Comm_size(comm, &size);
    return size;
}

/// Compares all four collectives with MPI's own, on random arguments. Every rank gives one seed.
void compare_with_mpi(MPI_Comm comm, unsigned seed, int scale = 1);

}  // namespace program
