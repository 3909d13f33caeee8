// The program's own MPI, with which faro shares its launcher.
#pragma once

namespace faro {

/// Whether this process has an MPI library, and whether the program has called MPI_Init.
enum class MpiState { absent, loaded, running, finalized };
[[nodiscard]] MpiState mpi_state();

[[noreturn]] void refuse_after_mpi_finalize();

/// Open MPI 5's MPI_Init fails if another library has opened PMIx before it. So where that MPI is
/// loaded, this has it open PMIx itself, through an MPI session that lasts until exit.
void let_open_mpi_connect_first();

}  // namespace faro
