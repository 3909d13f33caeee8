// The arguments of collectives and messages, as callers write them and as the library sees them.
#pragma once

#include <faro/lifetime.hpp>
#include <faro/numbers.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <ranges>
#include <span>
#include <type_traits>

namespace faro {

/// 1,024 bytes. For sizes such as `512 * faro::KiB`.
inline constexpr std::size_t KiB = 1024;
/// 1,024 KiB.
inline constexpr std::size_t MiB = 1024 * KiB;
/// 1,024 MiB.
inline constexpr std::size_t GiB = 1024 * MiB;

/// One number of elements for each rank.
using Counts = std::span<const std::size_t>;

namespace detail {
#if __has_cpp_attribute(clang::lifetimebound)
/// A container that is about to be destroyed.
template <class R>
concept TemporaryContainer =
    std::convertible_to<R, Counts> && std::ranges::range<R> && !std::ranges::borrowed_range<R>;

/// Counts, with a constructor that lets the compiler warn of a view that outlives its container.
struct CountsView : Counts {
    using Counts::Counts;
    CountsView() = default;

    // NOLINTBEGIN(google-explicit-constructor,bugprone-forwarding-reference-overload): as std::span
    template <std::convertible_to<Counts> R>
    constexpr CountsView(R&& view) : Counts(std::forward<R>(view)) {}
    template <TemporaryContainer R>
    constexpr CountsView(R&& container FARO_LIFETIME_BOUND) : Counts(container) {}
    // NOLINTEND(google-explicit-constructor,bugprone-forwarding-reference-overload)
};
#else
using CountsView = Counts;
#endif
}  // namespace detail

/// Where each rank's block lies in a buffer, in elements. Blocks may have gaps and any order.
/// The offset of an empty block is ignored.
///
/// A Layout is a view, like the two Counts in it: it copies nothing, so the containers must outlive
/// it. Clang warns of a Layout variable that is made from a temporary container.
struct Layout {
    detail::CountsView counts;   ///< The length of each rank's block.
    detail::CountsView offsets;  ///< Where each rank's block starts.
};

/// In place of receive counts that this rank does not know. The blocks are put back to back in the
/// receive buffer, and `counts`, which has an entry for each rank, gets their lengths.
struct Inferred {
    /// The caller's room for the lengths.
    std::span<std::size_t> counts;
};

/// The operation that combines the ranks' values in a reduction.
///
/// Integers wrap around. min and max give NaN if any rank has it. average is the sum divided by the
/// number of ranks, rounded towards zero for integers. For bool, sum and max are "or", and product
/// and min are "and". The bit operations take only integers and bool; complex numbers have no min
/// and max, and bool has no average.
enum class Reduce : std::uint8_t {
    sum,      ///< The sum.
    min,      ///< The lowest value.
    max,      ///< The highest value.
    product,  ///< The product.
    average,  ///< The sum, divided by the number of ranks.
    bit_and,  ///< The bits that are set on every rank.
    bit_or,   ///< The bits that are set on any rank.
    bit_xor   ///< The bits that are set on an odd number of ranks.
};

/// For recv(): takes a message from whichever rank has one.
inline constexpr int any_source = -1;

/// The facts about a received message.
struct Status {
    /// The rank that sent the message.
    int source = 0;
    /// The message's length, in elements.
    std::size_t count = 0;
};

/// A cudaStream_t of the calling thread's current GPU. Null is the legacy default stream, however
/// the caller was compiled; cudaStreamPerThread names the other one.
struct Stream {
    /// The cudaStream_t.
    void* handle = nullptr;
};

namespace detail {

/// The library uses the values from 128 up for its internal operations.
enum class Collective : std::uint8_t {
    barrier,
    broadcast,
    allgather,
    allgatherv,
    alltoall,
    alltoallv,
    allreduce,
    reduce,
    reduce_scatter,
    reduce_scatterv,
    scan,
    exscan,
    gather,
    gatherv,
    scatter,
    scatterv,
    /// A broadcast whose root may return before the other ranks have called, as in MPI.
    buffered_broadcast,
};

/// A buffer, with the counts and offsets that divide it among the ranks.
struct Side {
    const void* data = nullptr;
    std::size_t size = 0;
    /// Without `has_offsets`, `layout.offsets` is empty or is the `counts` of an Inferred.
    Layout layout{};
    bool has_offsets = false;
};

/// Programs compile this in, so its layout and Side's can never change. Enumerators can be added
/// at the end. Any other new argument goes beside it, in a new overload, as Stream does.
///
/// broadcast has only `recv`, and so has an allreduce in place. For the other calls, "in place"
/// means that `send` and `recv` start at the same address.
struct Arguments {
    Collective collective = Collective::barrier;
    Reduce reduce = Reduce::sum;
    NumberKind number = NumberKind::none;
    int root = 0;
    std::size_t element_size = 1;
    Side send{};
    Side recv{};
    /// 0, or a binding's code for an array's type and shape, with the top bit set. Ranks compare it
    /// instead of the root or the number of elements, so it must encode those too.
    std::uint64_t signature = 0;
};

/// For bindings: the parts of a message that C++ programs do not have.
struct MessageExtras;

/// One send or receive. As for Arguments, the layout can never change.
struct MessageArguments {
    bool receives = false;
    int peer = 0;
    int tag = 0;
    std::size_t element_size = 1;
    const void* data = nullptr;
    std::size_t size = 0;
    /// For a receive: null, or filled by the time that it has finished.
    Status* status = nullptr;
    MessageExtras* extras = nullptr;
};

/// For the MPI drop-in. Their definitions are private to one version of the library.
struct Extensions;
class ForeignProgress;

struct Untyped;

}  // namespace detail
}  // namespace faro
