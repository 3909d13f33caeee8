#include "lib/memory/heap.hpp"
#include "lib/memory/copy.hpp"

#include <faro/error.hpp>
#include <faro/shuffle.hpp>

#include "tests/support/ranks.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>

namespace faro {
namespace {

/// A line of /proc/self/smaps_rollup or /proc/self/status, in bytes.
std::size_t process_bytes(const std::string& file, const std::string& name) {
    std::ifstream lines("/proc/self/" + file);
    std::size_t kibibytes = 0;
    for (std::string word; lines >> word;) {
        if (word == name + ":") lines >> kibibytes;
    }
    return kibibytes * KiB;
}

class HeapTest : public testing::Test {
protected:
    [[nodiscard]] std::size_t resident_bytes() const {
        struct stat status {};
        fstat(heap->segment()->descriptor(), &status);
        return static_cast<std::size_t>(status.st_blocks) * 512;
    }

    const std::shared_ptr<Heap> heap = std::make_shared<Heap>(64 * GiB);
    Segment peer{Descriptor::open("dup", [this] { return dup(heap->segment()->descriptor()); })};
};

TEST_F(HeapTest, BlocksNeverOverlapAndPeersSeeThem) {
    struct Block {
        std::shared_ptr<std::byte> memory;
        std::size_t bytes;
        std::byte mark;
    };
    std::mt19937 random(1);
    std::vector<Block> blocks(64);
    for (int step = 0; step < 3000; ++step) {
        auto& block = blocks[random() % blocks.size()];
        if (block.memory) {
            const auto* seen = peer.at(heap->offset_of(block.memory.get()), block.bytes);
            ASSERT_EQ(std::count(seen, seen + block.bytes, block.mark), block.bytes) << step;
        }
        const std::size_t bytes = random() % (1U << (random() % 18));
        block = {heap->allocate(bytes), bytes, static_cast<std::byte>(1 + step % 255)};
        ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block.memory.get()) % Heap::alignment, 0);
        std::fill_n(block.memory.get(), bytes, block.mark);
    }
    blocks.clear();
    EXPECT_EQ(heap->offset_of(heap->allocate(Segment::first_region_bytes).get()), 0)
        << "the gaps did not join up again";
}

TEST_F(HeapTest, FreedPagesGoBackUnlessAbandoned) {
    auto block = heap->allocate(8 * MiB);
    std::fill_n(block.get(), 8 * MiB, std::byte{1});
    EXPECT_GE(resident_bytes(), 8 * MiB);
    block.reset();
    EXPECT_EQ(resident_bytes(), 0);

    block = heap->allocate(MiB);
    const auto offset = heap->offset_of(block.get());
    std::fill_n(block.get(), MiB, std::byte{2});
    std::vector<std::shared_ptr<void>> blocks;
    blocks.push_back(std::move(block));
    heap->abandon(std::move(blocks));
    EXPECT_EQ(peer.at(offset, MiB)[MiB / 2], std::byte{2});
}

TEST_F(HeapTest, BlocksToFillKeepTheirBytesAndHoldLittleMore) {
    std::mt19937 random(2);
    std::vector<std::pair<std::shared_ptr<std::byte>, std::size_t>> blocks(100);
    std::size_t held = 0;
    for (std::size_t step = 0; step < 400; ++step) {
        const auto index = step < blocks.size() ? step : random() % blocks.size();
        const auto mark = static_cast<std::byte>(1 + index);
        auto& [memory, bytes] = blocks[index];
        ASSERT_EQ(std::count(memory.get(), memory.get() + bytes, mark), bytes) << step;
        memory.reset();
        held -= bytes;
        bytes = 64 * KiB * (1 + random() % (step % 4 == 0 ? 80 : 8));
        memory = heap->allocate_to_fill(bytes);
        std::fill_n(memory.get(), bytes, mark);
        held += bytes;
        // The blocks fit in three regions. At first they are all in the first.
        ASSERT_LE(resident_bytes(), held + (step < 10 ? 0 : 4 * MiB)) << step;
    }
    blocks.clear();
    EXPECT_EQ(resident_bytes(), 0);
}

class HugePages : public HeapTest {
protected:
    void SetUp() override {
        std::string modes;
        std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
        constexpr int collapse = 25;
        const auto probe = heap->allocate(4 * MiB);
        std::fill_n(probe.get(), 4 * MiB, std::byte{1});
        if (modes.find("[never]") != std::string::npos ||
            madvise(probe.get(), 4 * MiB, collapse) != 0 || mapped_huge() == 0) {
            GTEST_SKIP() << "this system gives shared memory no huge pages of 2 MiB";
        }
    }

    [[nodiscard]] static std::size_t mapped_huge() {
        return process_bytes("smaps_rollup", "ShmemPmdMapped");
    }
};

// Timing decides how many of a block's pages are huge, but a heap tries at least two.
TEST_F(HugePages, BackLargeBlocksForTheOwnerAndForPeers) {
    auto block = heap->allocate_to_fill(17 * MiB);
    EXPECT_LE(resident_bytes(), 16 * MiB);
    const auto own = mapped_huge();
    EXPECT_GE(own, 4 * MiB);
    std::fill_n(peer.at(heap->offset_of(block.get()), 17 * MiB), 17 * MiB, std::byte{3});
    EXPECT_EQ(mapped_huge(), 2 * own);
    EXPECT_EQ(std::count(block.get(), block.get() + 17 * MiB, std::byte{3}), 17 * MiB);
}

TEST_F(HugePages, AreSharedBySmallBlocksAndGoBackThoughOneWasPinned) {
    const auto first_region = heap->allocate(Segment::first_region_bytes);
    std::vector<std::shared_ptr<std::byte>> before;
    while (mapped_huge() == 0) {
        ASSERT_LT(before.size(), 50U);
        before.push_back(heap->allocate_to_fill(300 * KiB));
    }
    auto pinned = heap->allocate_to_fill(300 * KiB);

    // A pipe holds on to a page as a network card does.
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const iovec byte{pinned.get(), 1};
    ASSERT_EQ(vmsplice(ends[1], &byte, 1, 0), 1);
    before.clear();
    for (const int end : ends) close(end);
    pinned.reset();
    EXPECT_EQ(resident_bytes(), 0);
}

TEST_F(HugePages, AreNotNeededWhenTheSystemRefusesThem) {
    ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    auto block = heap->allocate_to_fill(8 * MiB);
    std::fill_n(block.get(), 8 * MiB, std::byte{4});
    EXPECT_EQ(mapped_huge(), 0);
    block.reset();
    EXPECT_EQ(resident_bytes(), 0);
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
}

TEST_F(HeapTest, APeerKeepsOnlyTheFirstBytesInItsResidentSet) {
    const auto block = heap->allocate_to_fill(24 * MiB);
    const auto before = process_bytes("smaps_rollup", "Rss");
    for (std::size_t offset = 0; offset < 24 * MiB; offset += 96 * KiB) {
        auto* const part = peer.at(offset, 96 * KiB);
        std::fill_n(part, 96 * KiB, std::byte{5});
        peer.leave_resident_set(part, 96 * KiB, 7 * MiB);
    }
    const auto grown = process_bytes("smaps_rollup", "Rss") - before;
    EXPECT_GE(grown, 5 * MiB);
    EXPECT_LE(grown, 7 * MiB);
    EXPECT_EQ(std::count(block.get(), block.get() + 24 * MiB, std::byte{5}), 24 * MiB);
}

TEST(ResidentSet, OfASenderDoesNotGrowWithWhatItsPeersHold) {
    test::run_ranks({.size = 3}, [](Communicator& comm) {
        const std::vector<std::byte> record(MiB, std::byte{6});
        const auto before = process_bytes("status", "RssShmem");
        Shuffle shuffle(comm, {.partitions = 3, .memory_limit = 256 * MiB});
        for (int index = 0; comm.rank() == 0 && index < 320; ++index) {
            shuffle.insert(1 + index % 2, record);
        }
        shuffle.finish();
        if (comm.rank() == 0) {
            EXPECT_LE(process_bytes("status", "RssShmem"), before + 136 * MiB);
            return;
        }
        int intact = 0;
        for (const Record& got : shuffle.read(comm.rank())) {
            intact += std::memcmp(got.data().data(), record.data(), MiB) == 0 ? 1 : 0;
        }
        EXPECT_EQ(intact, 160);
    });
}

TEST_F(HeapTest, ServesABlockPastFourGibibytes) {
    const auto block = heap->allocate(5 * GiB);
    block.get()[5 * GiB - 1] = std::byte{7};
    EXPECT_EQ(peer.at(heap->offset_of(block.get()), 5 * GiB)[5 * GiB - 1], std::byte{7});
}

TEST_F(HeapTest, RefusesWhatCannotBe) {
    const auto block = heap->allocate(1);
    EXPECT_THROW(static_cast<void>(heap->allocate(65 * GiB)), Error);
    EXPECT_THROW(static_cast<void>(peer.at(Segment::first_region_bytes - 1, 2)), Error);
    EXPECT_THROW(static_cast<void>(peer.at(Segment::first_region_bytes, 1)), Error);
    EXPECT_THROW(static_cast<void>(peer.at(~std::uint64_t{0}, 1)), Error);
    EXPECT_FALSE(heap->segment()->locate(&block, 1));
}

TEST(CopyLoop, CopiesExactlyItsBytesAtAnyAlignment) {
    std::vector<std::byte> source(2048);
    std::ranges::generate(source, [next = 0]() mutable { return std::byte(1 + next++ % 251); });
    for (std::size_t start = 0; start < 70; ++start) {
        for (const std::size_t bytes : {0, 1, 63, 64, 65, 200, 1777}) {
            std::vector<std::byte> target(2048);
            auto expected = target;
            std::copy_n(source.data() + 3, bytes, expected.data() + start);
            const auto copy = start % 3 == 0 ? stream_bytes : push_bytes;
            copy(target.data() + start, source.data() + 3, bytes);
            ASSERT_EQ(target, expected) << start << " " << bytes;
        }
    }
}

}  // namespace
}  // namespace faro
