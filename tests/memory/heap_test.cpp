#include "lib/memory/heap.hpp"
#include "lib/memory/copy.hpp"

#include <faro/error.hpp>

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

namespace faro {
namespace {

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
