// All of faro's C++ interface, except <faro/mpi.hpp>.
//
// A program runs with any later libfaro of the same soname. So the data members of the classes in
// these headers, the values of their enumerators and every FARO_API function, private ones too,
// stay as they are. Names in faro::detail are not for programs to use.
#pragma once

#include <faro/communicator.hpp>
#include <faro/error.hpp>
#include <faro/shuffle.hpp>
#include <faro/table.hpp>
