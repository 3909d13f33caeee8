// The parts of the shuffle that need no ranks.
#include "collectives/shuffle/batch.hpp"
#include "collectives/shuffle/terms.hpp"
#include "tests/support/command.hpp"
#include "tests/support/errors.hpp"

namespace faro::shuffle {
namespace {

std::shared_ptr<Budget> budget_of(std::size_t limit, Duration idle_time = forever) {
    return std::make_shared<Budget>(std::make_shared<Heap>(GiB), limit, idle_time);
}

TEST(Budget, BoundsAccountsTogetherAndEachByItsCap) {
    const auto budget = budget_of(4 * MiB);
    const auto capped = std::make_shared<Account>(budget, MiB);
    const auto free = std::make_shared<Account>(budget, SIZE_MAX);

    auto one = capped->take(MiB, 7);
    EXPECT_THAT(test::error_of([&] { std::ignore = capped->take(1, 7); }),
                test::Is(ErrorCode::out_of_resources, "rank 7 .* memory_limit is 1", 7));
    const auto three = free->take(3 * MiB, 7);
    EXPECT_THAT(test::error_of([&] { std::ignore = free->take(1, 7); }),
                test::Is(ErrorCode::out_of_resources, "FARO_MEMORY_LIMIT", 7));
    EXPECT_FALSE(free->try_take(SIZE_MAX));

    one = {};
    EXPECT_TRUE(free->try_take(MiB));
    EXPECT_EQ(capped->held(), 0U);
    EXPECT_EQ(capped->peak(), MiB);
    EXPECT_EQ(budget->held(), 3 * MiB);
}

TEST(Budget, PoolsPagesWithinTheLimit) {
    const auto budget = budget_of(4 * MiB);
    const auto account = std::make_shared<Account>(budget, SIZE_MAX);
    account->take(2 * MiB, 0).data()[MiB] = std::byte{42};
    EXPECT_EQ(budget->pooled(), 2 * MiB);
    EXPECT_EQ(account->take(2 * MiB - 100, 0).data()[MiB], std::byte{42});

    auto kept = account->take(3 * MiB, 0).memory();
    EXPECT_EQ(budget->pooled(), 0U);
    const auto block = account->take(3 * MiB, 0);
    EXPECT_NE(block.data(), kept.get());
    kept.reset();
    EXPECT_EQ(budget->pooled(), 0U);
}

TEST(Budget, GivesIdlePagesBack) {
    const auto budget = budget_of(4 * MiB, 10ms);
    const auto account = std::make_shared<Account>(budget, SIZE_MAX);
    for (int round = 0; round < 2; ++round) {
        std::ignore = account->take(MiB, 0);
        EXPECT_TRUE(test::eventually([&] { return budget->pooled() == 0; }));
    }
}

TEST(Sizes, LeaveMostOfAnyLimitToTheReceiver) {
    for (std::size_t limit = 16 * KiB; limit < 1024 * GiB; limit += limit / 3) {
        for (const int ranks : {1, 3, 4096}) {
            const auto sizes = Sizes::plan(limit, ranks);
            EXPECT_LE(2 * sizes.lanes * sizes.full_batch, limit / 4) << limit;
            EXPECT_LE(sizes.fragment, limit / 8) << limit;
        }
    }
}

TEST(Parcel, IsRefusedIfItPointsOutsideItselfOrItsOwnersPartitions) {
    const auto account = std::make_shared<Account>(budget_of(MiB), SIZE_MAX);
    const auto staging = account->take(KiB, 0);
    Batch batch({staging.data(), KiB});
    ASSERT_TRUE(batch.append(2, as_bytes("faro")) && batch.append(1, as_bytes("ab")));
    const auto sealed = batch.seal(Placement(4, 1, {}), 0).at(0);

    const auto well_formed = [&](Positions owned, std::size_t at, std::uint32_t value) {
        auto block = account->take(sealed.shape.bytes(), 0);
        sealed.pack(block.data());
        std::memcpy(block.data() + at, &value, sizeof value);
        return Parcel(0, sealed.shape, block).well_formed(owned);
    };
    const auto offsets = sealed.shape.offsets_at();
    const auto index = sealed.shape.index_at();
    EXPECT_TRUE(well_formed({1, 3}, 0, 0));
    EXPECT_FALSE(well_formed({2, 3}, 0, 0));
    EXPECT_FALSE(well_formed({1, 2}, 0, 0));
    EXPECT_FALSE(well_formed({1, 3}, offsets + 4, 7));
    EXPECT_FALSE(well_formed({1, 3}, offsets + 8, 7));
    EXPECT_FALSE(well_formed({1, 3}, index, 2));
    EXPECT_FALSE(well_formed({1, 3}, index + 4, 0));
    EXPECT_FALSE(well_formed({1, 3}, index + 12, 3));

    auto shape = sealed.shape;
    EXPECT_TRUE(shape.plausible());
    shape.record_bytes = 4;
    EXPECT_FALSE(shape.plausible());
    EXPECT_FALSE(
        (Shape{.whole_bytes = 5, .data_bytes = 6, .records = 1, .record_bytes = 6, .runs = 1}
             .plausible()));
}

}  // namespace
}  // namespace faro::shuffle
