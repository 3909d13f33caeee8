// Stands in for the CUDA driver's library in a program whose current GPU is 0000:1A:00.0.
#include <faro/export.h>

#include <cstdio>

extern "C" FARO_API int cuCtxGetDevice(int* device) {
    *device = 10;
    return 0;
}

extern "C" FARO_API int cuDeviceGetPCIBusId(char* text, int length, int device) {
    return std::snprintf(text, length, "0000:%02X:00.0", 0x10 + device) < length ? 0 : 1;
}
