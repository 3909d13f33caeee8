#include "lib/transport/tcp/tcp.hpp"

#include "tests/transport/contract.hpp"

namespace faro::test {
namespace {

INSTANTIATE_TEST_SUITE_P(Tcp, Contract, testing::Values(Subject{open_tcp}));

}  // namespace
}  // namespace faro::test
