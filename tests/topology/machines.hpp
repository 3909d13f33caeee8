// hwloc XML for machines that the tests do not have.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <vector>

namespace faro::test {

/// Each socket has 4 cores on each of its NUMA nodes, and each core two processors. As on Linux,
/// core k has processors k and k + the number of cores. Devices are numbered in PCI order.
struct Blueprint {
    /// A PCI switch under its own host bridge.
    struct Switch {
        int numa_node;
        int gpus;
        int nics;
    };

    int sockets = 2;
    int nodes_per_socket = 1;
    std::vector<Switch> switches{};
    /// What the first NICs say of their ports, where that is not "4", for active.
    std::vector<std::string> port_states{};
    /// The cpuset, with a bit for each processor.
    std::uint32_t allowed = ~0U;
    bool has_cores = true;

    [[nodiscard]] static std::string bus_id(int gpu) {
        return fmt::format("0000:{:02x}:00.0", 0x10 + gpu);
    }
    [[nodiscard]] static std::string uuid(int gpu) {
        return fmt::format("GPU-a{}b2c3d4-0000-1111-2222-333344445555", gpu);
    }

    [[nodiscard]] std::string xml() const {
        Counts counts;
        std::string text;
        for (int socket = 0; socket < sockets; ++socket) {
            std::string nodes;
            for (int index = 0; index < nodes_per_socket; ++index) {
                nodes += node(socket * nodes_per_socket + index, counts);
            }
            const int cores = 4 * nodes_per_socket;
            text += object("Package", socket, sets(socket * cores, cores), nodes);
        }
        const auto limits =
            fmt::format(R"( allowed_cpuset="{:#010x}" allowed_nodeset="{:#010x}")",
                        allowed & processors(0, all_cores()), run_of_bits(0, all_cores() / 4));
        return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
               "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n" +
               object("Machine", 0, sets(0, all_cores()) + limits, text) + "</topology>\n";
    }

private:
    struct Counts {
        int gpus = 0;
        int nics = 0;
        int bridges = 0;
    };

    [[nodiscard]] int all_cores() const { return 4 * sockets * nodes_per_socket; }
    static std::uint32_t run_of_bits(int first, int count) { return ((1U << count) - 1) << first; }
    [[nodiscard]] std::uint32_t processors(int core, int count) const {
        return run_of_bits(core, count) | run_of_bits(core + all_cores(), count);
    }
    [[nodiscard]] std::string sets(int core, int count, std::uint32_t only = ~0U) const {
        return fmt::format(R"(cpuset="{0:#010x}" complete_cpuset="{0:#010x}" nodeset="{1:#010x}" )"
                           R"(complete_nodeset="{1:#010x}")",
                           processors(core, count) & only, run_of_bits(core / 4, (count + 3) / 4));
    }
    static std::string object(std::string_view type, int index, const std::string& attributes,
                              const std::string& inside = {}) {
        return fmt::format("<object type=\"{}\" os_index=\"{}\" {}>\n{}</object>\n", type, index,
                           attributes, inside);
    }

    static std::string bridge(const std::string& inside, Counts& counts) {
        return object("Bridge", 0,
                      fmt::format(R"(bridge_type="1-1" depth="1" bridge_pci="0000:[00-ff]" )"
                                  R"(pci_busid="0000:{:02x}:00.0" )"
                                  R"(pci_type="0604 [1000:c010] [0000:0000] 00")",
                                  0x80 + counts.bridges++),
                      inside);
    }
    static std::string device(const std::string& bus, std::string_view type,
                              const std::string& inside) {
        return object("PCIDev", 0,
                      fmt::format(R"(pci_busid="{}" pci_type="{} [0000:0000] 00")", bus, type),
                      inside);
    }
    static std::string system_device(const std::string& name, int type, std::string_view fact = {},
                                     const std::string& value = {}) {
        return object(
            "OSDev", 0, fmt::format(R"(name="{}" osdev_type="{}")", name, type),
            value.empty() ? "" : fmt::format("<info name=\"{}\" value=\"{}\"/>\n", fact, value));
    }

    [[nodiscard]] std::string pci_switch(const Switch& plan, Counts& counts) const {
        std::string ports;
        for (int count = 0; count < plan.gpus; ++count) {
            const int gpu = counts.gpus++;
            const auto nvml = system_device(fmt::format("nvml{}", gpu), 1, "NVIDIAUUID", uuid(gpu));
            ports += bridge(device(bus_id(gpu), "0302 [10de:2330]", nvml), counts);
        }
        for (int count = 0; count < plan.nics; ++count) {
            const int nic = counts.nics++;
            const auto state = nic < std::ssize(port_states) ? port_states[nic] : "4";
            const auto faces = system_device(fmt::format("ib{}", nic), 2) +
                               system_device(fmt::format("mlx5_{}", nic), 3, "Port1State", state);
            ports += bridge(device(bus_id(0x20 + nic), "0207 [15b3:1021]", faces), counts);
        }
        return object("Bridge", 0, R"(bridge_type="0-1" depth="0" bridge_pci="0000:[00-ff]")",
                      bridge(bridge(ports, counts), counts));
    }

    [[nodiscard]] std::string node(int number, Counts& counts) const {
        auto text = object("NUMANode", number, sets(4 * number, 4));
        std::string twins;
        for (int core = 4 * number; core < 4 * number + 4; ++core) {
            const auto first = object("PU", core, sets(core, 1, 1U << core));
            const int twin = core + all_cores();
            const auto second = object("PU", twin, sets(core, 1, 1U << twin));
            text += has_cores ? object("Core", core, sets(core, 1), first + second) : first;
            if (!has_cores) twins += second;
        }
        text += twins;
        for (const auto& plan : switches) {
            if (plan.numa_node == number) text += pci_switch(plan, counts);
        }
        return nodes_per_socket == 1 ? text : object("Group", number, sets(4 * number, 4), text);
    }
};

/// Four switches on two sockets, each with two GPUs and two NICs.
inline const Blueprint eight_gpus{.switches = {{0, 2, 2}, {0, 2, 2}, {1, 2, 2}, {1, 2, 2}}};

}  // namespace faro::test
