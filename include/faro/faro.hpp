// All of faro's C++ interface, except <faro/mpi.hpp>.
#pragma once

#include <faro/communicator.hpp>
#include <faro/error.hpp>
#include <faro/shuffle.hpp>
#include <faro/table.hpp>
