// Test hosts: network namespaces joined by a switch, as the `testhosts` script makes them.
//
// Host k, counted from 0, is named "host<k+1>" and has eth0 at 10.77.0.<k+1>. A test gets them in
// one of two ways. Forked ranks name their hosts in a Job (processes.hpp). Commands use the script:
//
//   if (const auto why = why_no_hosts()) GTEST_SKIP() << *why;
//   run({source("tests/support/testhosts"), "2", "bash", "-c", "$ON_HOST host2 hostname"});
#pragma once

#include "tests/support/command.hpp"

namespace faro::test {

/// Why this machine cannot make test hosts, if it cannot.
[[nodiscard]] std::optional<std::string> why_no_hosts();

class Hosts {
public:
    /// `environment` is for the script, which reads RATE and SHM.
    explicit Hosts(int count, std::vector<std::string> environment = {});

    /// Hosts that the whole test program shares. A test that changes them makes its own instead.
    [[nodiscard]] static Hosts& shared(int count);

    [[nodiscard]] static std::string address(int host);

    /// Moves this process, which must have one thread, to a host.
    void enter(int host) const;

    /// Runs a line of bash on a host.
    [[nodiscard]] CommandResult shell(int host, const std::string& script) const;

    /// Unplugs a host at the switch, so that its packets vanish and it is told nothing.
    void cut(int host) const;
    void mend(int host) const;

private:
    [[nodiscard]] std::string namespaces(int host) const;
    void change_link(int host, const std::string& change) const;

    TemporaryDirectory directory_;
    Child script_;
};

}  // namespace faro::test
