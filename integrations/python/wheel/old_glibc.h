// What faro uses of Linux and glibc 2.17 does not declare. The wheel's C++ files include it.
#pragma once

#include <linux/falloc.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define F_ADD_SEALS 1033
#define F_SEAL_SHRINK 2
#define MLOCK_ONFAULT 1

static inline pid_t gettid() {
    return (pid_t)syscall(SYS_gettid);
}

static inline int memfd_create(const char* name, unsigned flags) {
    return (int)syscall(SYS_memfd_create, name, flags);
}

static inline int mlock2(const void* start, size_t bytes, unsigned flags) {
    return (int)syscall(SYS_mlock2, start, bytes, flags);
}
