// The table of collectives. To add one, write its file and give it a row here.
#pragma once

#include "collectives/exchange/combine.hpp"
#include "collectives/exchange/plan.hpp"
#include "lib/topology/hosts.hpp"
#include "lib/transport/nccl/nccl.hpp"

#include <algorithm>

namespace faro {

/// Memory that is kept from call to call, so that blocking calls do not allocate.
class Scratch {
public:
    /// The contents stay if the size is no larger than before.
    [[nodiscard]] std::span<std::byte> reserve(std::size_t bytes) {
        if (bytes > size_) {
            *this = {};
            memory_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
            size_ = bytes;
        }
        return {memory_.get(), bytes};
    }

    /// Frees memory that grew with the size of a caller's buffer.
    void trim() noexcept {
        if (size_ > most_kept) *this = {};
    }

private:
    static constexpr std::size_t most_kept = 16 * MiB;

    std::unique_ptr<std::byte[]> memory_;
    std::size_t size_ = 0;
};

/// The state that an Algorithm keeps between the exchanges of one call.
struct Workspace {
    const Hosts* hosts = nullptr;
    /// FARO_REDUCE_ORDER is `any`.
    bool any_order = false;
    /// The number of exchanges that have finished.
    std::size_t step = 0;
    /// For other ranks' values, for values that are partly combined, and for this rank's result.
    Scratch operands{};
    Scratch partial{};
    Scratch own{};
    std::vector<const std::byte*> pointers{};
    /// The whole send blocks, while the plan has parts of them.
    Plan::Blocks blocks{};
};

/// A way to run a collective in steps. It is called before each exchange, to change the plan for
/// that exchange, and once after the last, when it returns false. There is at least one exchange.
using Algorithm = bool(Plan& plan, Workspace& work);

/// Picks a call's algorithm, or null for a single exchange. All ranks must pick the same, so only
/// the hosts, and sizes that follow from `plan.call`, may decide. Every exchange compares calls.
using ChooseAlgorithm = Algorithm*(const Plan& plan, const Hosts& hosts);

struct CollectiveTraits {
    Op op;
    const char* name;
    Plan::Divide* divide;
    /// Null if the collective is always a single exchange of the blocks from `divide`.
    ChooseAlgorithm* choose = nullptr;
    /// The receive buffer's name in errors.
    const char* recv_name = "recv";
    /// True if it combines values, from Plan::input into Plan::result.
    bool reduces = false;
    /// NCCL's call for it. Without one, NCCL moves single blocks, and a reduction has no GPU form.
    std::optional<Nccl::Step::Kind> nccl{};
};

/// Internal operations are numbered from 128, and the public collectives stay below that.
inline constexpr Op split_op{128}, shuffle_op{129}, gpu_op{130}, report_op{132};

Plan::Divide divide_barrier, divide_broadcast, divide_allgather, divide_allgatherv, divide_alltoall,
    divide_alltoallv, divide_allreduce, divide_reduce, divide_reduce_scatter,
    divide_reduce_scatterv, divide_scan, divide_gather, divide_gatherv, divide_scatter,
    divide_scatterv;
ChooseAlgorithm choose_broadcast, choose_alltoall, choose_allreduce, choose_reduce,
    choose_reduce_scatter, choose_scan;

inline constexpr auto collective_table = std::to_array<CollectiveTraits>({
    {Op::barrier, "barrier", divide_barrier},
    {Op::broadcast, "broadcast", divide_broadcast, choose_broadcast, "values"},
    {Op::allgather, "allgather", divide_allgather, nullptr, "recv", false, Nccl::Step::allgather},
    {Op::allgatherv, "allgatherv", divide_allgatherv},
    {Op::alltoall, "alltoall", divide_alltoall, choose_alltoall},
    {Op::alltoallv, "alltoallv", divide_alltoallv, choose_alltoall},
    {Op::allreduce, "allreduce", divide_allreduce, choose_allreduce, "values", true,
     Nccl::Step::allreduce},
    {Op::reduce, "reduce", divide_reduce, choose_reduce, "recv", true, Nccl::Step::reduce},
    {Op::reduce_scatter, "reduce_scatter", divide_reduce_scatter, choose_reduce_scatter, "recv",
     true, Nccl::Step::reduce_scatter},
    {Op::reduce_scatterv, "reduce_scatterv", divide_reduce_scatterv, choose_reduce_scatter, "recv",
     true},
    {Op::scan, "scan", divide_scan, choose_scan, "recv", true},
    {Op::exscan, "exscan", divide_scan, choose_scan, "recv", true},
    {Op::gather, "gather", divide_gather},
    {Op::gatherv, "gatherv", divide_gatherv},
    {Op::scatter, "scatter", divide_scatter},
    {Op::scatterv, "scatterv", divide_scatterv},
    {Op::buffered_broadcast, "broadcast", divide_broadcast, choose_broadcast, "values"},
    {split_op, "split", divide_allgather},
    {shuffle_op, "shuffle", divide_allgatherv},
    {report_op, "the report of a shuffle", divide_allgatherv},
    // The metadata exchange before any call on GPU memory. Its blocks describe that call.
    {gpu_op, "a collective on GPU memory", divide_alltoall},
    {wrong_argument_op, "a collective with a wrong argument", divide_barrier},
});

/// Null for an unknown `op`. A public collective's row is at its own number, so it needs no search.
[[nodiscard]] constexpr const CollectiveTraits* traits_of(Op op) noexcept {
    const auto at = static_cast<std::size_t>(op);
    if (at < collective_table.size() && collective_table[at].op == op) return &collective_table[at];
    const auto* row = std::ranges::find(collective_table, op, &CollectiveTraits::op);
    return row != collective_table.end() ? row : nullptr;
}

[[nodiscard]] constexpr const char* name_of(Op op) noexcept {
    return traits_of(op) != nullptr ? traits_of(op)->name : "an unknown collective";
}

/// Checks a caller's arguments and fills in `plan`. Throws before any byte moves.
inline const CollectiveTraits& lay_out(Plan& plan, const detail::Arguments& arguments, bool infer,
                                       const detail::Extensions& extensions = {}) {
    const auto* traits = traits_of(arguments.collective);
    if (traits == nullptr) fail(ErrorCode::unsupported, "the program needs a later libfaro");
    if (traits->reduces && extensions.combine == nullptr) check_reduction(arguments);
    plan.extensions = extensions;
    plan.lay_out(arguments, infer, traits->recv_name, traits->divide);
    if (traits->reduces && plan.infers) {
        fail(ErrorCode::invalid_argument, "a reduction cannot infer its counts");
    }
    if (!traits->reduces) plan.check_blocks(arguments);
    return *traits;
}

/// Throws `mismatch`, naming both ranks and both values. Calls that differ only because one has an
/// array signature are compatible, unless they reduce, so that a job may mix languages.
Plan::CallsDiffer report_mismatch;

}  // namespace faro
