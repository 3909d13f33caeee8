#include "lib/transport/ucx/ucx.hpp"

#include "lib/base/module.hpp"
#include "lib/base/thread.hpp"

#include <dlfcn.h>

#include <array>
#include <csignal>
#include <string_view>

namespace faro {
namespace {

bool belongs_to_ucx(const struct sigaction& action) {
    Dl_info info{};
    return dladdr(reinterpret_cast<void*>(action.sa_sigaction), &info) != 0 &&
           std::string_view(info.dli_fname).find("libucs") != std::string_view::npos;
}

// pip's UCX has no verbs, so it must come after the system's. A RUNPATH would put it first.
const void* load_ucx_module() {
    try {
        return load_module("ucx");
    } catch (const Error&) {
        if (!load_pip_library("ucx", "libucx/lib/libucp.so.0")) throw;
        return load_module("ucx");
    }
}

// Loading UCX installs a handler for SIGHUP, and in 1.13 also for SEGV, BUS, ILL and FPE, which
// crashes a JVM at its first NullPointerException. This restores the handlers that this load
// replaced. If the program's MPI had loaded UCX before, its handlers stay.
const UcxModule& load_keeping_signals() {
    std::array<struct sigaction, NSIG> before{};
    for (int number = 1; number < NSIG; ++number) sigaction(number, nullptr, &before.at(number));
    stack_t signal_stack{};
    sigaltstack(nullptr, &signal_stack);

    void* const loaded_by_others = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (loaded_by_others != nullptr) dlclose(loaded_by_others);
    const auto& module = *static_cast<const UcxModule*>(load_ucx_module());
    module.divert_log(loaded_by_others != nullptr);

    for (int number = 1; number < NSIG; ++number) {
        struct sigaction now {};
        sigaction(number, nullptr, &now);
        if (now.sa_sigaction == before.at(number).sa_sigaction || !belongs_to_ucx(now)) continue;
        module.release_signal(number);
        sigaction(number, &before.at(number), nullptr);
    }
    sigaltstack(&signal_stack, nullptr);
    return module;
}

const UcxModule& ucx_module() {
    static const UcxModule& loaded = load_keeping_signals();
    return loaded;
}

}  // namespace

std::unique_ptr<DynamicTransport> open_ucx_if_needed(const NetworkSetup& setup,
                                                     TransportHandler& handler) {
    const Reach& self = setup.self;
    UcxPorts ports{.rdma_only = self.has_rdma};
    for (const Reach& peer : setup.peers) {
        const auto route = choose_route(self, peer);
        if (!route || route->path != Path::ucx) continue;
        ++ports.peers;
        ports.rdma_only &= peer.has_rdma && peer.host != self.host;
    }
    if (ports.peers == 0) return nullptr;
    ports.rdma = setup.placed_ports();
    try {
        return open_ucx(setup, ports, handler);
    } catch (const Error& error) {
        if (!self.allowed.has(Path::tcp)) throw;
        setup.on_fallback(error);
        return nullptr;
    }
}

std::unique_ptr<DynamicTransport> open_ucx(const NetworkSetup& setup, const UcxPorts& ports,
                                           TransportHandler& handler) {
    // UCX starts a thread of its own, which must not take the program's signals.
    const SignalsBlocked blocked;
    return ucx_module().open(setup, ports, handler);
}

std::string ucx_version() {
    return ucx_module().version();
}

}  // namespace faro
