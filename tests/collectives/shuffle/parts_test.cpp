// The parts of the shuffle that need no ranks.
#include "collectives/shuffle/format/config.hpp"
#include "collectives/shuffle/send/staging_buffer.hpp"
#include "collectives/shuffle/spill/sorted_run.hpp"
#include "collectives/shuffle/store/memory_store.hpp"
#include "tests/support/command.hpp"
#include "tests/support/errors.hpp"

#include <sys/stat.h>

namespace faro::shuffle {
namespace {

std::shared_ptr<Budget> budget_of(std::size_t limit, Duration idle_time = forever) {
    return std::make_shared<Budget>(std::make_shared<Heap>(GiB), limit, nullptr, idle_time);
}

TEST(Budget, BoundsAccountsTogetherAndEachByItsCapAndKeepsAReserve) {
    const auto budget = budget_of(8 * MiB);
    const auto capped = std::make_shared<Account>(budget, MiB);
    const auto free = std::make_shared<Account>(budget, SIZE_MAX);

    auto most = capped->try_take(896 * KiB);
    EXPECT_TRUE(most && !capped->try_take(1) && capped->try_take(128 * KiB, Use::spilling));
    const auto six = free->try_take(6 * MiB);
    EXPECT_TRUE(six && !free->try_take(MiB) && !free->try_take(SIZE_MAX));

    most = {};
    EXPECT_TRUE(free->try_take(MiB));
    EXPECT_EQ(capped->held(), 0U);
    EXPECT_EQ(capped->peak(), MiB);
    EXPECT_EQ(budget->held(), 6 * MiB);
}

TEST(Budget, GrantsReservationsInOrderUnlessTheirOwnCapIsInTheWay) {
    const auto budget = budget_of(8 * MiB);
    const auto capped = std::make_shared<Account>(budget, MiB);
    const auto free = std::make_shared<Account>(budget, SIZE_MAX);
    const auto all_of_the_cap = capped->try_take(896 * KiB);
    auto six = free->try_take(6 * MiB);

    std::string woken;
    Reservation stuck(*capped, KiB, Use::records, 0, [&] { woken += "stuck "; });
    Reservation large(*free, MiB, Use::records, 0, [&] { woken += "large "; });
    Reservation small(*free, KiB, Use::records, 0, [&] { woken += "small "; });
    EXPECT_FALSE(stuck.take() || large.take() || small.take() || free->try_take(KiB));
    six = {};
    EXPECT_EQ(woken, "large small ");
    EXPECT_TRUE(large.take() && small.take() && !stuck.take());
}

TEST(Budget, BoundsWhatCannotBeSpilled) {
    const auto account = std::make_shared<Account>(budget_of(8 * MiB), SIZE_MAX);
    const auto take = [&](std::size_t bytes, Use use) {
        return Reservation(*account, bytes, use, 7, [] {}).take();
    };
    std::vector<Block> staging(3 + MiB / (2 * KiB));
    for (auto& block : staging) block = take(MiB, Use::staging);
    EXPECT_TRUE(staging[2].size() == MiB && staging[3].size() == 2 * KiB);
    EXPECT_THAT(test::error_of([&] { take(1, Use::staging); }),
                test::Is(ErrorCode::out_of_resources, "rank 7 inserts into too many shuffles", 7));
    EXPECT_THAT(test::error_of([&] { take(2 * MiB, Use::records); }),
                test::Is(ErrorCode::out_of_resources, "rank 7 needs 2.* in one piece", 7));

    auto scratch = take(MiB, Use::scratch);
    Reservation more(*account, KiB, Use::scratch, 7, [] {});
    EXPECT_TRUE(scratch && !more.take() && take(MiB, Use::records));
    scratch = {};
    EXPECT_TRUE(more.take());
}

TEST(Budget, SpillsForScratchThatFirstWaitedForOtherScratch) {
    const auto account = std::make_shared<Account>(budget_of(8 * MiB), SIZE_MAX);
    struct Hoarder final : Spillable {
        Holdings holdings() const override { return {.spillable_bytes = block.size()}; }
        std::size_t drop_cache() override { return 0; }
        std::size_t spill() override { return std::exchange(block, {}).size(); }
        Block block;
    } hoarder;
    hoarder.block = account->try_take(6656 * KiB);
    account->spiller().add(hoarder);
    auto first = Reservation(*account, 512 * KiB, Use::scratch, 0, [] {}).take();
    std::atomic<bool> woken = true;
    Reservation second(*account, MiB, Use::scratch, 0, [&] { woken = true; });
    const auto granted = [&] { return woken.exchange(false) && second.take(); };
    EXPECT_FALSE(test::eventually(granted, 20ms));
    first = {};
    EXPECT_TRUE(test::eventually(granted));
    account->spiller().remove(hoarder);
}

TEST(Budget, GivesBackThePagesThatSmallBlocksShare) {
    const auto heap = std::make_shared<Heap>(GiB);
    const auto budget = std::make_shared<Budget>(heap, MiB, nullptr);
    const auto account = std::make_shared<Account>(budget, SIZE_MAX);
    std::vector<Block> blocks(100);
    for (auto& block : blocks) *(block = account->try_take(3 * KiB)).data() = std::byte{1};
    blocks.clear();
    EXPECT_EQ(budget->give_back(SIZE_MAX), 300 * KiB);
    struct stat file {};
    test::must(fstat(heap->segment()->descriptor(), &file), "fstat");
    EXPECT_EQ(file.st_blocks, 0);
}

TEST(Budget, PoolsPagesWithinTheLimit) {
    const auto budget = budget_of(4 * MiB);
    const auto account = std::make_shared<Account>(budget, SIZE_MAX);
    account->try_take(2 * MiB).data()[MiB] = std::byte{42};
    EXPECT_EQ(budget->pooled(), 2 * MiB);
    EXPECT_EQ(account->try_take(2 * MiB - 100).data()[MiB], std::byte{42});

    auto kept = account->try_take(3 * MiB).memory();
    EXPECT_EQ(budget->pooled(), 0U);
    const auto block = account->try_take(3 * MiB);
    EXPECT_NE(block.data(), kept.get());
    kept.reset();
    EXPECT_EQ(budget->pooled(), 0U);
}

TEST(Budget, AFullPoolKeepsWhatCameBackLast) {
    const auto account = std::make_shared<Account>(budget_of(4 * MiB), SIZE_MAX);
    auto lent = account->try_take(2 * MiB).memory();
    lent.get()[MiB] = std::byte{42};
    std::ignore = account->try_take(3 * MiB);
    lent.reset();
    EXPECT_EQ(account->try_take(2 * MiB).data()[MiB], std::byte{42});
}

TEST(Budget, PoolsNoMoreThanACapOfAnAccountsPages) {
    const auto budget = budget_of(GiB);
    const auto account = std::make_shared<Account>(budget, MiB);
    for (std::size_t bytes = KiB; bytes < 800 * KiB; bytes += bytes / 8) {
        EXPECT_TRUE(account->try_take(bytes));
        EXPECT_LE(budget->pooled(), MiB);
    }
}

TEST(Budget, GivesIdlePagesBack) {
    const auto budget = budget_of(4 * MiB, 10ms);
    const auto account = std::make_shared<Account>(budget, SIZE_MAX);
    for (int round = 0; round < 2; ++round) {
        std::ignore = account->try_take(MiB);
        EXPECT_TRUE(test::eventually([&] { return budget->pooled() == 0; }));
    }
}

TEST(Sizes, LeaveMostOfAnyLimitToTheReceiver) {
    for (std::size_t limit = 16 * KiB; limit < 1024 * GiB; limit += limit / 3) {
        for (const int ranks : {1, 3, 4096}) {
            const auto sizes = Sizes::plan(limit, ranks);
            EXPECT_LE(2 * sizes.slots * sizes.full_staging, limit / 4) << limit;
            EXPECT_LE(sizes.fragment, limit / 8) << limit;
        }
    }
}

TEST(Geometry, FitsAMergeInTheReserveAndAReaderInAThird) {
    for (auto limit = Budget::least_limit; limit < 1024 * GiB; limit += limit / 3) {
        const auto plan = Geometry::plan(limit);
        EXPECT_LE(plan.write_buffer + plan.fan_in * plan.page, Budget::reserve(limit) / 2) << limit;
        EXPECT_LE(plan.most_runs * plan.page, limit / 3) << limit;
        EXPECT_TRUE(plan.fan_in >= 4 && plan.most_runs > 2 * plan.fan_in) << limit;
    }
}

TEST(MergePlan, TakesTheOldestRunsOfTheLowestFullTier) {
    const auto plan = [](const std::vector<unsigned>& tiers) { return plan_merge(tiers, 3); };
    EXPECT_EQ(plan({0, 0, 0, 0}), (MergePlan{0, 1}));
    EXPECT_EQ(plan({1, 1, 1, 0, 0, 0, 0}), (MergePlan{3, 1}));
    EXPECT_EQ(plan({2, 1, 1, 1, 1, 0, 0}), (MergePlan{1, 2}));
    EXPECT_EQ(plan({2, 2, 2, 1, 1, 0}), (MergePlan{0, 3}));
    EXPECT_EQ(plan({3, 2, 2, 1, 0}), (MergePlan{2, 2}));
}

TEST(MemoryStore, CountsTheBookkeepingOfSmallParcels) {
    const auto account = std::make_shared<Account>(budget_of(MiB), SIZE_MAX);
    MemoryStore store(*account, {0, 1}, 0);
    std::size_t parcels = 0;
    for (;; ++parcels) {
        auto block = account->try_take(1);
        if (!block) break;
        auto parcel =
            std::make_shared<Parcel>(0, ParcelHeader::fragment(1, 0, 0, 1, {}), block.memory());
        store.add(std::move(parcel), std::move(block));
    }
    EXPECT_LE(parcels, MiB / (Heap::alignment + MemoryStore::bookkeeping_bytes));
    store.drop_oldest(parcels / 2);
    EXPECT_NEAR(static_cast<double>(account->held()), 448.0 * KiB, 8.0 * KiB);
    store.drop_oldest(parcels);
    EXPECT_EQ(account->held() + store.parcel_bytes(), 0U);
}

TEST(Spiller, ChoosesWhatHurtsLeast) {
    const auto budget = budget_of(MiB);
    const Account mine(budget, MiB);
    const Shortage shortage{.account = &mine, .limit = 6400};
    const Holdings running{.account = &mine, .spillable_bytes = 3000, .cached = 10};
    const Holdings finished{.spillable_bytes = 100, .finished = true};
    const Holdings tiny{.spillable_bytes = 99, .finished = true};
    const Holdings cache{.account = &mine, .cached = 10};
    const auto choose = [](const Shortage& need, const std::vector<Holdings>& all) {
        return choose_spill_action(need, all);
    };
    EXPECT_EQ(choose(shortage, {running, finished}), (SpillAction{1, false}));
    EXPECT_EQ(choose(shortage, {tiny, running}), (SpillAction{1, false}));
    EXPECT_EQ(choose(shortage, {tiny, cache}), (SpillAction{1, true}));
    EXPECT_EQ(choose({&mine, true, 6400}, {running, finished}), (SpillAction{0, false}));
    EXPECT_EQ(choose({&mine, false, 6400, true}, {tiny, cache}), (SpillAction{0, false}));
    EXPECT_EQ(choose({&mine, true, 6400}, {finished}), std::nullopt);
}

TEST(Parcel, NeedsNoMoreThanItsOverheadBesideTheData) {
    const PartitionMap map(6, 3, {});
    std::vector<RecordEntry> entries;
    for (std::uint32_t data = 0; entries.size() < map.partitions();) {
        const auto position = static_cast<Position>(entries.size());
        data += entries.emplace_back(RecordEntry{position, 0, 20 + position}).size;
        const auto parcels = make_parcels(entries, nullptr, map, 0);
        std::size_t packed = 0;
        for (const auto& parcel : parcels) packed += parcel.packing_bytes();
        EXPECT_LE(packed, data + parcel_overhead(entries.size(), parcels.size()));
    }
}

TEST(ShuffleParameters, ThatAnOlderProgramLacksGetTheirDefaults) {
    const detail::ShuffleParameters older{.size = offsetof(detail::ShuffleParameters, memory_limit),
                                          .partitions = 7,
                                          .memory_limit = 1};
    const auto all = with_defaults(older);
    EXPECT_EQ(all.partitions, 7U);
    EXPECT_EQ(all.memory_limit, SIZE_MAX);
}

TEST(ShuffleParameters, OfANewerProgramAreRefused) {
    const detail::ShuffleParameters newer{.size = sizeof newer + 8};
    EXPECT_THAT(test::error_of([&] { (void)with_defaults(newer); }),
                test::Is(ErrorCode::unsupported));
}

TEST(Parcel, IsRefusedIfItPointsOutsideItselfOrItsOwnersPartitions) {
    const auto account = std::make_shared<Account>(budget_of(MiB), SIZE_MAX);
    const auto staging = account->try_take(KiB);
    StagingBuffer buffer({staging.data(), KiB});
    ASSERT_TRUE(buffer.append(2, as_bytes("faro")) && buffer.append(1, as_bytes("ab")));
    const auto sealed = buffer.seal(PartitionMap(4, 1, {}), 0).at(0);

    const auto well_formed = [&](Positions owned, std::size_t at, std::uint32_t value) {
        auto block = account->try_take(sealed.header.bytes());
        sealed.pack(block.data());
        std::memcpy(block.data() + at, &value, sizeof value);
        return Parcel(0, sealed.header, block.memory()).well_formed(owned);
    };
    const auto offsets = sealed.header.offsets_at();
    const auto index = sealed.header.index_at();
    EXPECT_TRUE(well_formed({1, 3}, 0, 0));
    EXPECT_FALSE(well_formed({2, 3}, 0, 0));
    EXPECT_FALSE(well_formed({1, 2}, 0, 0));
    EXPECT_FALSE(well_formed({1, 3}, offsets + 4, 7));
    EXPECT_FALSE(well_formed({1, 3}, offsets + 8, 7));
    EXPECT_FALSE(well_formed({1, 3}, index, 2));
    EXPECT_FALSE(well_formed({1, 3}, index + 4, 0));
    EXPECT_FALSE(well_formed({1, 3}, index + 12, 3));

    auto header = sealed.header;
    EXPECT_TRUE(header.plausible());
    header.record_bytes = 4;
    EXPECT_FALSE(header.plausible());
    EXPECT_FALSE((ParcelHeader{
        .whole_bytes = 5, .data_bytes = 6, .records = 1, .record_bytes = 6, .slices = 1}
                      .plausible()));
}

}  // namespace
}  // namespace faro::shuffle
