// Collectives drawn from a seed, whose results each rank can check by itself.
#pragma once

#include <faro/faro.hpp>

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <random>

namespace faro::test {

using Kind = detail::Collective;
inline constexpr std::array every_kind{Kind::barrier,    Kind::broadcast, Kind::allgather,
                                       Kind::allgatherv, Kind::alltoall,  Kind::alltoallv,
                                       Kind::allreduce};

using Random = std::mt19937_64;

/// Up to 8 MiB of bytes that depend on nothing but the arguments.
[[nodiscard]] std::span<const std::byte> noise(std::uint64_t seed, std::size_t bytes);

/// 0, each power of two up to `largest` with a size on either side, and sizes between each two.
[[nodiscard]] std::vector<std::size_t> telling_sizes(Random& random, std::size_t largest);

/// What all ranks agree on.
struct Call {
    Kind kind = Kind::alltoallv;
    /// The size of a block. Where blocks may differ, some are smaller or empty.
    std::size_t bytes = 0;
    std::uint64_t seed = 0;

    /// Any kind, with a size near a power of two up to `largest`.
    [[nodiscard]] static Call draw(Random& random, std::size_t largest);
};
std::ostream& operator<<(std::ostream& stream, const Call& call);

/// One call on one rank. Each rank draws for itself whether to block, start or infer the sizes,
/// whether to use allocate(), and whether its blocks are shuffled with gaps between them.
class Trial {
public:
    /// Makes the call, or starts it.
    Trial(Communicator& comm, const Call& call);

    /// Waits, and fails the test if a byte is wrong, in the blocks or around them.
    void finish();

private:
    using Block = std::span<const std::byte>;

    struct Area {
        std::unique_ptr<std::byte[]> ordinary;
        Buffer<std::byte> shared;
        std::span<std::byte> bytes;
        std::vector<std::size_t> counts;
        std::vector<std::size_t> offsets;
        bool scattered = false;
    };

    [[nodiscard]] bool chance(unsigned one_in) { return random_() % one_in == 0; }
    [[nodiscard]] Block block(int from, int to) const;
    [[nodiscard]] Area lay_out(const std::vector<Block>& blocks, bool may_scatter);
    void broadcast();
    void allreduce();
    void exchange();
    template <class From, class Into>
    void alltoallv(const From& from, const Into& into);
    template <class Into>
    void allgatherv(Block mine, const Into& into);

    Communicator& comm_;
    Call call_;
    Random random_;
    bool blocking_;
    Area send_;
    Area recv_;
    std::vector<Block> expected_;
    std::vector<std::uint64_t> reduced_;
    std::optional<Received<std::byte>> inferred_;
    /// Last, so that it ends before the buffers do.
    Request request_;
};

/// A Trial from start to finish.
inline void exercise(Communicator& comm, const Call& call) {
    Trial(comm, call).finish();
}

/// Every kind of collective, at a size for each way that bytes can travel.
void exercise_all(Communicator& comm);

}  // namespace faro::test
