#include "tests/support/trial.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <thread>

namespace faro::test {
namespace {

constexpr int untouched = 0xa5;
constexpr int anyone = -1;
constexpr std::size_t starts = 64 * KiB;

std::uint64_t mix(std::uint64_t seed, std::uint64_t more) {
    seed = (seed + more + 1) * 0x9e3779b97f4a7c15;
    return seed ^ seed >> 29;
}

/// Made before any rank is forked, so that all share it.
const auto pool = [] {
    std::vector<std::uint64_t> words((8 * MiB + starts) / 8);
    std::uint64_t state = 0;
    for (auto& word : words) word = state = mix(state, 0);
    return words;
}();

/// `power`, or a little off it. Headers move thresholds by multiples of 8 or 16.
std::size_t near(Random& random, std::size_t power, int side) {
    constexpr std::array<std::size_t, 12> steps{1, 1, 1, 7, 8, 16, 17, 31, 32, 33, 63, 64};
    return power + side * std::min(power, steps.at(random() % steps.size()));
}

void fill(std::span<std::byte> bytes, int value) {
    if (!bytes.empty()) std::memset(bytes.data(), value, bytes.size());
}

testing::AssertionResult same(std::span<const std::byte> got, std::span<const std::byte> wanted) {
    if (got.size() != wanted.size()) {
        return testing::AssertionFailure() << got.size() << " bytes, not " << wanted.size();
    }
    if (got.empty() || std::memcmp(got.data(), wanted.data(), got.size()) == 0) {
        return testing::AssertionSuccess();
    }
    const auto at = std::ranges::mismatch(got, wanted).in1 - got.begin();
    return testing::AssertionFailure() << "byte " << at << " of " << got.size() << " is wrong";
}

}  // namespace

std::span<const std::byte> noise(std::uint64_t seed, std::size_t bytes) {
    if (bytes > 8 * MiB) throw std::length_error("that much noise is not kept");
    return std::as_bytes(std::span(pool)).subspan(mix(seed, 0) % starts, bytes);
}

std::vector<std::size_t> telling_sizes(Random& random, std::size_t largest) {
    std::vector<std::size_t> sizes{0};
    for (std::size_t power = 1; power <= largest; power *= 2) {
        for (const int side : {-1, 0, 1}) sizes.push_back(near(random, power, side));
        sizes.push_back(power - random() % power / 2);
        // Pipelines have edges at each multiple of their chunk.
        if (power >= 512 * KiB) sizes.push_back(power / 4 * 3 + random() % 3 - 1);
    }
    return sizes;
}

Call Call::draw(Random& random, std::size_t largest) {
    const auto power = std::size_t{1} << random() % std::bit_width(largest);
    const auto bytes = near(random, power, static_cast<int>(random() % 3) - 1);
    return {every_kind.at(random() % every_kind.size()), bytes, random()};
}

std::ostream& operator<<(std::ostream& stream, const Call& call) {
    constexpr std::array names{"barrier",  "broadcast", "allgather", "allgatherv",
                               "alltoall", "alltoallv", "allreduce"};
    return stream << names.at(static_cast<std::size_t>(call.kind)) << " of " << call.bytes
                  << " bytes with seed " << call.seed;
}

Trial::Trial(Communicator& comm, const Call& call)
    : comm_(comm), call_(call), random_(mix(call.seed, comm.rank())), blocking_(!chance(3)) {
    switch (call.kind) {
        case Kind::barrier:
            blocking_ ? comm.barrier() : void(request_ = comm.start_barrier());
            break;
        case Kind::broadcast: broadcast(); break;
        case Kind::allreduce: allreduce(); break;
        default: exchange();
    }
}

Trial::Block Trial::block(int from, int to) const {
    const auto seed = mix(mix(call_.seed, from), static_cast<std::uint64_t>(to) << 32);
    const bool uneven =
        (call_.kind == Kind::allgatherv || call_.kind == Kind::alltoallv) && call_.seed % 4 != 0;
    const std::array<std::size_t, 4> sizes{call_.bytes, call_.bytes, 0,
                                           call_.bytes >> (seed >> 8) % 16};
    return noise(seed, sizes.at(uneven ? seed % 4 : 0));
}

Trial::Area Trial::lay_out(const std::vector<Block>& blocks, bool may_scatter) {
    Area area;
    area.scattered = may_scatter && chance(2);
    std::vector<std::size_t> order(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    if (area.scattered) std::ranges::shuffle(order, random_);
    area.counts.resize(blocks.size());
    area.offsets.resize(blocks.size());
    std::size_t total = 0;
    for (const auto index : order) {
        if (area.scattered) total += random_() % 100;
        area.counts[index] = blocks[index].size();
        area.offsets[index] = blocks[index].empty() ? random_() : total;
        total += blocks[index].size();
    }
    if (area.scattered) total += random_() % 100;
    // With nothing to hold, an ordinary buffer is a null pointer.
    if (chance(3)) {
        area.shared = comm_.allocate<std::byte>(total);
        area.bytes = area.shared;
    } else if (total > 0) {
        area.ordinary = std::make_unique_for_overwrite<std::byte[]>(total);
        area.bytes = {area.ordinary.get(), total};
    }
    fill(area.bytes, untouched);
    return area;
}

void Trial::broadcast() {
    const auto root = static_cast<int>(call_.seed % comm_.size());
    expected_ = {block(root, anyone)};
    recv_ = lay_out(expected_, false);
    if (comm_.rank() == root) std::ranges::copy(expected_[0], recv_.bytes.begin());
    if (blocking_) return comm_.broadcast(recv_.bytes, root);
    request_ = comm_.start_broadcast(recv_.bytes, root);
}

void Trial::allreduce() {
    const auto reduce = static_cast<Reduce>(call_.seed % 3);
    const auto count = call_.bytes / 8;
    reduced_.assign(count, reduce == Reduce::min ? UINT64_MAX : 0);
    for (int rank = 0; rank < comm_.size(); ++rank) {
        const auto* theirs = block(rank, anyone).data();
        for (auto& total : reduced_) {
            std::uint64_t value = 0;
            std::memcpy(&value, std::exchange(theirs, theirs + 8), 8);
            if (reduce == Reduce::sum) total += value;
            if (reduce == Reduce::min) total = std::min(total, value);
            if (reduce == Reduce::max) total = std::max(total, value);
        }
    }
    expected_ = {std::as_bytes(std::span(reduced_))};
    recv_ = lay_out(expected_, false);
    std::ranges::copy(block(comm_.rank(), anyone).first(count * 8), recv_.bytes.begin());
    const std::span values(reinterpret_cast<std::uint64_t*>(recv_.bytes.data()), count);
    if (blocking_) return comm_.allreduce(values, reduce);
    request_ = comm_.start_allreduce(values, reduce);
}

template <class From, class Into>
void Trial::alltoallv(const From& from, const Into& into) {
    if (!blocking_) {
        request_ = comm_.start_alltoallv(send_.bytes, from, recv_.bytes, into);
    } else if (chance(3)) {
        inferred_ = comm_.alltoallv(send_.bytes, from);
    } else {
        comm_.alltoallv(send_.bytes, from, recv_.bytes, into);
    }
}

template <class Into>
void Trial::allgatherv(Block mine, const Into& into) {
    if (!blocking_) {
        request_ = comm_.start_allgatherv(mine, recv_.bytes, into);
    } else if (chance(3)) {
        inferred_ = comm_.allgatherv(mine);
    } else {
        comm_.allgatherv(mine, recv_.bytes, into);
    }
}

void Trial::exchange() {
    const int me = comm_.rank();
    const bool gathers = call_.kind == Kind::allgather || call_.kind == Kind::allgatherv;
    std::vector<Block> sent;
    for (int rank = 0; rank < comm_.size(); ++rank) {
        expected_.push_back(block(rank, gathers ? anyone : me));
        if (!gathers || rank == me) sent.push_back(block(me, gathers ? anyone : rank));
    }
    send_ = lay_out(sent, call_.kind == Kind::alltoallv);
    recv_ = lay_out(expected_, call_.kind == Kind::alltoallv || call_.kind == Kind::allgatherv);
    for (std::size_t index = 0; index < sent.size(); ++index) {
        if (sent[index].empty()) continue;
        std::ranges::copy(sent[index], &send_.bytes[send_.offsets[index]]);
    }
    auto mine = send_.bytes;
    if (gathers && !mine.empty() && chance(4)) {
        mine = recv_.bytes.subspan(recv_.offsets[me], mine.size());
        std::ranges::copy(send_.bytes, mine.begin());
    }
    const Layout from{send_.counts, send_.offsets};
    const Layout into{recv_.counts, recv_.offsets};
    if (call_.kind == Kind::allgather) {
        if (blocking_) return comm_.allgather(mine, recv_.bytes);
        request_ = comm_.start_allgather(mine, recv_.bytes);
    } else if (call_.kind == Kind::alltoall) {
        if (blocking_) return comm_.alltoall(mine, recv_.bytes);
        request_ = comm_.start_alltoall(mine, recv_.bytes);
    } else if (gathers) {
        recv_.scattered ? allgatherv(mine, into) : allgatherv(mine, into.counts);
    } else if (send_.scattered) {
        recv_.scattered ? alltoallv(from, into) : alltoallv(from, into.counts);
    } else {
        recv_.scattered ? alltoallv(from.counts, into) : alltoallv(from.counts, into.counts);
    }
}

void Trial::finish() {
    if (chance(8)) {
        while (!request_.test()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    request_.wait();
    // The buffers are ours again, so a peer that still read them would get wrong bytes.
    fill(send_.bytes, 0);
    for (std::size_t index = 0; index < expected_.size(); ++index) {
        const auto wanted = expected_[index];
        auto got = recv_.bytes.subspan(wanted.empty() ? 0 : recv_.offsets[index], wanted.size());
        if (inferred_) got = inferred_->from(static_cast<int>(index));
        ASSERT_TRUE(same(got, wanted)) << "block " << index << " in " << call_;
        fill(got, untouched);
    }
    if (inferred_ || recv_.bytes.empty()) return;
    const auto all = recv_.bytes;
    EXPECT_TRUE(all[0] == std::byte{untouched} && same(all.subspan(1), all.first(all.size() - 1)))
        << "a byte between the blocks changed in " << call_;
}

void exercise_all(Communicator& comm) {
    std::uint64_t seed = 0;
    for (const auto bytes : {std::size_t{8}, 20 * KiB, 600 * KiB}) {
        for (const auto kind : every_kind) exercise(comm, {kind, bytes, ++seed});
    }
}

}  // namespace faro::test
