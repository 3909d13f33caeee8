#include "lib/transport/ucx/devices.hpp"

#include "lib/base/settings.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace faro::ucx {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries(const fs::path& directory) {
    std::error_code absent;
    std::vector<fs::path> paths(fs::directory_iterator(directory, absent), {});
    std::ranges::sort(paths);
    return paths;
}

std::string with(const std::string& list, const std::string& name) {
    return list.empty() ? name : list + "," + name;
}

// The active ports of the RDMA devices under `directory`, added to `list` as UCX names them.
std::string with_ports(std::string list, const fs::path& directory) {
    for (const auto& device : entries(directory)) {
        for (const auto& port : entries(device / "ports")) {
            std::string state;
            std::getline(std::ifstream(port / "state"), state);
            if (!state.ends_with(": ACTIVE")) continue;
            list = with(list, device.filename().string() + ":" + port.filename().string());
        }
    }
    return list;
}

// FARO_INTERFACE often names a management network, which says nothing about RDMA. So it narrows
// the choice only if some RDMA device is behind it.
std::string rdma_ports(const std::vector<std::string>& interfaces) {
    std::string ports;
    for (const auto& name : interfaces) {
        ports = with_ports(ports, fs::path("/sys/class/net") / name / "device/infiniband");
    }
    return ports.empty() ? with_ports({}, "/sys/class/infiniband") : ports;
}

std::vector<Interface> interfaces_for(const NetworkSetup& setup) {
    auto all = local_interfaces();
    if (setup.loopback_only) {
        std::erase_if(all, [](const Interface& one) { return !one.address.loopback(); });
        if (all.empty()) {
            fail(ErrorCode::system, "the loopback interface is down; run `ip link set lo up`");
        }
    } else {
        all = offered_interfaces(all, setup.interfaces);
    }
    // UCX listens on one address of an interface: the first, and IPv4 if there is any.
    std::stable_partition(all.begin(), all.end(),
                          [](const Interface& one) { return one.address.v4(); });
    std::vector<Interface> distinct;
    for (auto& one : all) {
        if (std::ranges::count(distinct, one.name, &Interface::name) == 0) {
            distinct.push_back(std::move(one));
        }
    }
    return distinct;
}

}  // namespace

std::vector<Devices> usable_devices(const NetworkSetup& setup, bool for_rdma) {
    // A site-wide UCX_NET_DEVICES must not open a one-host job to the network.
    if (const auto names = environment("UCX_NET_DEVICES"); names && !setup.loopback_only) {
        return {{*names, std::nullopt}};
    }
    const std::string ports = rdma_ports(setup.interfaces);
    if (for_rdma) {
        if (ports.empty()) {
            fail(ErrorCode::unsupported, "no RDMA device has an active port; check `ibstat`");
        }
        return {{ports, std::nullopt}};
    }
    std::vector<Devices> alternatives;
    for (const Interface& interface : interfaces_for(setup)) {
        alternatives.push_back({with(ports, interface.name), interface});
    }
    return alternatives;
}

}  // namespace faro::ucx
