// Marking the functions that GPU kernels call too.
#pragma once

#ifdef __CUDACC__
#define FARO_HOST_DEVICE __host__ __device__
#else
#define FARO_HOST_DEVICE
#endif
