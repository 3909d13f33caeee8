// Checks of the network and GPUs, and of the modules that drive them.
#include "lib/transport/ucx/devices.hpp"
#include "lib/base/module.hpp"
#include "lib/net/address.hpp"
#include "lib/topology/drivers.hpp"
#include "lib/topology/system_file.hpp"
#include "lib/transport/nccl/nccl.hpp"
#include "lib/transport/ucx/locked_memory.hpp"
#include "lib/transport/ucx/ucx.hpp"
#include "tools/doctor/checks.hpp"

#include <algorithm>

namespace faro::doctor {
namespace {

constexpr Duration slow_lookup = 1s;

std::string ip_of(const Address& address) {
    const auto text = address.text();
    return text.substr(0, text.rfind(':'));
}

std::string describe(const Interface& interface) {
    auto text = interface.name + " " + ip_of(interface.address);
    const auto mtu = parse_int(read_system_file("/sys/class/net/" + interface.name + "/mtu"));
    return mtu > 0 ? fmt::format("{} (MTU {})", text, *mtu) : text;
}

void check_port(const Nic& port, Chart& chart) {
    const bool infiniband = port.kind == Nic::Kind::infiniband;
    const auto name = fmt::format("{} ({})", port.name, infiniband ? "InfiniBand" : "Ethernet");
    if (port.up() && !port.accessible) {
        chart.warn(
            name + " has no file in /dev/infiniband that this user may open, and is left out",
            "run `modprobe ib_uverbs`, give the container `--device /dev/infiniband`, or "
            "check the permissions of /dev/infiniband/uverbs*");
    } else if (port.state.empty()) {
        chart.warn(name + " reports no state, and counts as up", "check it with `ibv_devinfo`");
    } else if (port.up()) {
        chart.ok(port.gigabits > 0 ? fmt::format("{} is active at {} Gb/s", name, port.gigabits)
                                   : name + " is active, and reports no rate");
    } else {
        chart.warn(fmt::format("{} is {}, and is left out", name, port.state),
                   port.state != "DOWN" ? "start a subnet manager, such as opensm"
                   : infiniband
                       ? "if it should be in use, check its cable and switch port"
                       : "if it should be in use, check its cable and `ip link set ... up`");
    }
}

}  // namespace

void check_topology(const Patient& /*patient*/, Chart& chart) {
    const auto hardware = read_hardware();
    chart.ok(fmt::format("cores: {}, NUMA nodes: {}, GPUs: {}, RDMA ports: {}",
                         hardware.cores.size(), hardware.numa_nodes, hardware.gpus.size(),
                         std::ranges::count_if(hardware.nics, &Nic::rdma)));
    for (const auto& note : hardware.notes) chart.ok(note);
}

void check_interfaces(const Patient& patient, Chart& chart) {
    const auto all = local_interfaces();
    const auto loopback = [](const Interface& one) { return one.address.loopback(); };
    if (std::ranges::none_of(all, loopback)) {
        return chart.fail("the loopback interface is down", "run `ip link set lo up`");
    }
    std::vector<Interface> offered;
    try {
        offered = offered_interfaces(all, patient.settings.interfaces);
    } catch (const Error& error) {
        return chart.fail(error.what(), "correct FARO_INTERFACE, or unset it");
    }
    if (std::ranges::all_of(offered, loopback)) {
        return chart.warn("only loopback is usable, so a job cannot span hosts",
                          "bring an interface up with an address, and allow it in FARO_INTERFACE");
    }
    std::vector<std::string> names;
    for (const auto& one : offered) {
        if (interface_state(one.name) != "DOWN") {
            names.push_back(describe(one));
        } else if (!patient.settings.interfaces.empty()) {
            chart.warn(one.name + " is in FARO_INTERFACE, but has no carrier", "check its cable");
        }
    }
    if (names.empty()) return chart.warn("no interface has a carrier", "check the cables");
    chart.ok(join_texts(names, ", "));
}

void check_host_name(const Patient& patient, Chart& chart) {
    const auto& name = patient.machine.host_name;
    const std::string remedy =
        "give it this host's address in /etc/hosts or DNS, or write an IP address in FARO_STORE";
    std::string why_not;
    const auto start = Clock::now();
    const auto addresses = resolve({name, 0}, why_not);
    const auto took = Clock::now() - start;
    if (addresses.empty()) {
        return chart.warn(fmt::format("{} does not resolve: {}", name, why_not), remedy);
    }
    const auto facts = fmt::format("{} is {}", name, ip_of(addresses.front()));
    const auto local = local_interfaces();
    const auto ours = [&](const Address& address) {
        return address.loopback() || std::ranges::any_of(local, [&](const Interface& one) {
                   return one.address.ip == address.ip;
               });
    };
    if (std::ranges::none_of(addresses, ours)) {
        chart.warn(facts + ", which is not an address of this host", remedy);
    } else if (took > slow_lookup) {
        chart.warn(fmt::format("{}, after {}", facts, format_duration(took)),
                   "put it in /etc/hosts, or remove dead servers from /etc/resolv.conf");
    } else if (std::ranges::all_of(addresses, &Address::loopback)) {
        chart.ok(facts + " here; other hosts need its real address in their own records");
    } else {
        chart.ok(facts);
    }
}

void check_rdma(const Patient& /*patient*/, Chart& chart) {
    const auto ports = rdma_ports();
    if (ports.empty()) return chart.ok("no devices, so hosts talk over tcp");
    for (const auto& port : ports) check_port(port, chart);
}

void check_locked_memory(const Patient& patient, Chart& chart) {
    const auto lockable = ucx::lockable_bytes();
    if (!lockable) return chart.ok("unlimited");
    const auto facts = "the limit is " + format_bytes(*lockable);
    const auto allowed = patient.settings.transports;
    if (patient.rdma_ports.empty() || !allowed.has(Path::ucx) || !ucx::rdma_transports_allowed()) {
        return chart.ok(facts + "; only RDMA needs more");
    }
    if (*lockable >= patient.machine.memory_bytes / 2) return chart.ok(facts);
    const std::string remedy(ucx::locked_memory_remedy);
    const auto needed = ucx::locked_by_ucx(patient.rdma_ports, patient.ranks - 1);
    if (*lockable >= needed) {
        return chart.warn(facts + ", so large transfers over RDMA take an extra copy", remedy);
    }
    const auto text =
        fmt::format("{}, and UCX must lock {} to use RDMA", facts, format_bytes(needed));
    allowed.has(Path::tcp) ? chart.warn(text + ", so hosts talk over tcp", remedy)
                           : chart.fail(text, remedy);
}

void check_ucx(const Patient& patient, Chart& chart) {
    const auto allowed = patient.settings.transports;
    if (!allowed.has(Path::ucx)) return chart.ok("FARO_TRANSPORTS leaves it out");
    try {
        chart.ok("UCX " + ucx_version());
    } catch (const Error& error) {
        const std::string remedy =
            "install UCX 1.13 or later and build faro with it, or add its lib to LD_LIBRARY_PATH";
        if (!allowed.has(Path::tcp)) {
            chart.fail(error.what(), remedy + "; or allow tcp in FARO_TRANSPORTS");
        } else if (patient.machine.has_rdma) {
            chart.warn(fmt::format("RDMA goes unused, as {}", error.what()), remedy);
        } else {
            chart.ok(fmt::format("not needed without RDMA; {}", error.what()));
        }
    }
}

void check_cuda(const Patient& /*patient*/, Chart& chart) {
    const auto report = probe_gpus();
    std::vector<std::string> facts;
    if (!report.cuda_driver.empty()) facts.push_back("driver for CUDA " + report.cuda_driver);
    facts.push_back(report.why_no_cuda.empty() ? fmt::format("GPUs: {}", report.devices)
                                               : report.why_no_cuda);
    const auto text = join_texts(facts, "; ");
    if (report.devices > 0 || read_hardware().gpus.empty()) return chart.ok(text);
    chart.warn("this host has GPUs that faro cannot use: " + text,
               report.has_cuda_module ? "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
                                      : "build faro with CUDA");
}

void check_nccl(const Patient& patient, Chart& chart) {
    const auto report = probe_gpus();
    const bool allowed = patient.settings.transports.has(Path::nccl);
    if (report.devices <= 0 || (allowed && report.why_no_nccl.empty())) {
        return chart.ok(report.why_no_nccl.empty()
                            ? "NCCL " + report.nccl
                            : "not needed without a GPU; " + report.why_no_nccl);
    }
    chart.warn("GPU collectives go through host memory, as " +
                   (allowed ? report.why_no_nccl : "FARO_TRANSPORTS leaves out nccl"),
               allowed ? "install NCCL and build faro with it, or add its lib to LD_LIBRARY_PATH"
                       : "add nccl");
}

void check_pmix(const Patient& /*patient*/, Chart& chart) {
    try {
        static_cast<void>(load_module("pmix"));
        chart.ok("the module loads");
    } catch (const Error& error) {
        chart.ok(fmt::format("needed only between hosts under Open MPI or `srun --mpi=pmix`; {}",
                             error.what()));
    }
}

}  // namespace faro::doctor
