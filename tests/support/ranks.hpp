// Runs a test's body on every rank of a real job.
//
//   TEST(Barrier, NamesTheRankThatDied) {
//       run_ranks({.wiring = Wiring::tcp, .size = 3}, [](Communicator& comm, Process& self) {
//           if (comm.rank() == 2) self.die();
//           EXPECT_THAT(error_of([&] { comm.barrier(); }), Is(ErrorCode::peer_lost, "died", 2));
//       });
//   }
//
//   using Broadcast = testing::TestWithParam<Job>;
//   TEST_P(Broadcast, Works) { run_ranks(GetParam(), [](Communicator& comm) { ... }); }
//   INSTANTIATE_TEST_SUITE_P(, Broadcast, testing::ValuesIn(jobs(every_wiring, {2, 5})),
//                            testing::PrintToStringParamName());   // Broadcast.Works/mixed_5
//
// processes.hpp says what fails a test, and what a Job and a Process offer. A job that this machine
// cannot run skips the test. tests/meson.build says how to register a test program.
#pragma once

#include <faro/faro.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace faro::test {

inline const std::vector process_wirings{Wiring::shm, Wiring::tcp, Wiring::ucx, Wiring::mixed,
                                         Wiring::mixed_ucx};
inline const std::vector every_wiring{Wiring::shm,     Wiring::tcp,   Wiring::ucx,
                                      Wiring::threads, Wiring::mixed, Wiring::mixed_ucx};

/// Each wiring at each size.
[[nodiscard]] std::vector<Job> jobs(const std::vector<Wiring>& wirings,
                                    const std::vector<int>& sizes);

/// For a body of run_processes() that has something to do before it joins. Every rank calls.
[[nodiscard]] Communicator join(Process& self, const Options& options = {});

/// The body starts once every rank has joined.
Outcome run_ranks(const Job& job, const std::function<void(Communicator&, Process&)>& body);
Outcome run_ranks(const Job& job, const std::function<void(Communicator&)>& body);

}  // namespace faro::test
