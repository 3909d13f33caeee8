#include "tests/support/ranks.hpp"

namespace faro::test {

std::vector<Job> jobs(const std::vector<Wiring>& wirings, const std::vector<int>& sizes) {
    std::vector<Job> all;
    for (const auto wiring : wirings) {
        for (const int size : sizes) all.push_back({.wiring = wiring, .size = size});
    }
    return all;
}

Communicator join(Process& self, const Options& options) {
    const auto allgather = [&](const std::string& mine) { return self.allgather(mine); };
    return Communicator::from_allgather(self.rank(), self.size(), allgather, options);
}

Outcome run_ranks(const Job& job, const std::function<void(Communicator&, Process&)>& body) {
    if (job.wiring != Wiring::threads) {
        return run_processes(job, [&](Process& self) {
            auto comm = join(self);
            self.sync();
            body(comm, self);
        });
    }
    return run_threads(job, [&] {
        auto all = std::make_shared<std::vector<Communicator>>(Communicator::for_threads(job.size));
        return [&body, all](Process& self) {
            auto comm = std::move(all->at(self.rank()));
            body(comm, self);
        };
    });
}

Outcome run_ranks(const Job& job, const std::function<void(Communicator&)>& body) {
    return run_ranks(job, [&](Communicator& comm, Process& /*self*/) { body(comm); });
}

}  // namespace faro::test
