#include "collectives/shuffle/format/config.hpp"

#include "collectives/communicator/state.hpp"
#include "lib/memory/spill_file.hpp"
#include "lib/net/secret.hpp"

#include <algorithm>

namespace faro::shuffle {
namespace {

struct ConfigMessage {
    std::uint64_t partitions = 0;
    std::uint64_t limit = 0;
    std::uint64_t address = 0;
    /// All zeros for partition % ranks, whether or not it was spelled out.
    Secret owners_digest{};
};

/// The first mistake in the options, as text that completes "rank 2 ...". Empty if there is none.
std::string find_fault(const detail::ShuffleParameters& options, std::string_view paths,
                       int ranks) {
    const auto partitions = options.partitions;
    const auto owners = options.owners;
    if (partitions == 0 || partitions > most_partitions) {
        return fmt::format("set partitions to {}, but it must be from 1 to {}", partitions,
                           most_partitions);
    }
    if (options.memory_limit == 0)
        return "set memory_limit to 0; leave it out to have no cap of its own";
    if (!owners.empty() && owners.size() != partitions) {
        return fmt::format("gave {} owners for {} partitions; give one for each, or none",
                           owners.size(), partitions);
    }
    for (std::size_t partition = 0; partition < owners.size(); ++partition) {
        if (owners[partition] < 0 || owners[partition] >= ranks) {
            return fmt::format("set owners[{}] to {}, but the ranks are 0 to {}", partition,
                               owners[partition], ranks - 1);
        }
    }
    // A bad directory must fail now, not at the first spill. The default is looked up only then.
    if (paths.empty()) return {};
    for (const auto& directory : spill_directories(paths)) {
        const auto reason = why_unwritable(directory);
        if (reason.empty()) continue;
        auto fault = fmt::format("cannot spill to {}: {}; check FARO_SPILL_DIR and spill_directory",
                                 directory, reason);
        if (paths.ends_with('\0') || directory == paths) return fault;
        // The user may have meant one directory, and must see the name that was given.
        return fault +
               fmt::format(R"( ("{}" is not a directory, so it was read as a list))", paths);
    }
    return {};
}

int owner_of(std::size_t partition, std::span<const int> owners, int ranks) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a communicator has at least one rank.
    return partition < owners.size() ? owners[partition] : static_cast<int>(partition % ranks);
}

Secret digest(std::span<const int> owners, int ranks) {
    for (std::size_t partition = 0; partition < owners.size(); ++partition) {
        if (owners[partition] != owner_of(partition, {}, ranks)) {
            return sign({}, std::as_bytes(owners));
        }
    }
    return {};
}

/// The lists may be long, so the ranks exchange them only when they are known to differ.
std::string compare_owners(CommunicatorState& group, int other,
                           const detail::ShuffleParameters& mine) {
    const int ranks = group.channel().size();
    Writer writer;
    if (const int rank = group.channel().rank(); rank == 0 || rank == other) {
        writer.put_list(std::vector(mine.owners.begin(), mine.owners.end()));
    }
    const auto blobs = group.swap_blobs(writer.blob());
    const auto ours = Reader(blobs[0]).get_list<int>();
    const auto theirs = Reader(blobs[other]).get_list<int>();
    std::size_t partition = 0;
    while (partition + 1 < mine.partitions &&
           owner_of(partition, ours, ranks) == owner_of(partition, theirs, ranks)) {
        ++partition;
    }
    return fmt::format(
        "owners[{}] is {} on rank 0, but {} on rank {}; every rank must give the same owners",
        partition, owner_of(partition, ours, ranks), owner_of(partition, theirs, ranks), other);
}

PartitionMap make_partition_map(const LocalConfig& mine, int ranks) {
    const auto partitions = mine.options.partitions + mine.hidden_partitions * ranks;
    std::vector owners(mine.options.owners.begin(), mine.options.owners.end());
    while (!owners.empty() && owners.size() < partitions) {
        owners.push_back(owner_of(owners.size(), {}, ranks));
    }
    return {partitions, ranks, owners};
}

}  // namespace

detail::ShuffleParameters with_defaults(const detail::ShuffleParameters& given) {
    detail::ShuffleParameters all;
    // A new member must not lie in what was padding for an older program.
    static_assert(std::has_unique_object_representations_v<detail::ShuffleParameters>);
    if (given.size > sizeof all) fail(ErrorCode::unsupported, "the program needs a later libfaro");
    std::memcpy(static_cast<void*>(&all), &given, given.size);
    return all;
}

Sizes Sizes::plan(std::size_t limit, int ranks) noexcept {
    const auto roomy = std::clamp(static_cast<std::size_t>(ranks) * MiB, 2 * MiB, 16 * MiB);
    const auto staging = std::clamp(std::bit_floor(limit / 16), least_staging, roomy);
    // With their packing memory, the staging buffers take at most a quarter of the limit.
    return {.slots = std::clamp<std::size_t>(limit / 8 / staging, 1, most_slots),
            .first_staging = std::min(staging, 32 * KiB),
            .full_staging = staging,
            .longest_staged = staging / 4,
            .fragment = std::clamp(std::bit_floor(limit / 8), KiB, 256 * MiB),
            .compressed_fragment = std::clamp(std::bit_floor(limit / 32), KiB, 4 * MiB)};
}

Config Config::agree(CommunicatorState& group, const LocalConfig& mine, std::size_t limit,
                     std::uint64_t address) {
    const auto& channel = group.channel();
    const int ranks = channel.size();
    const auto reject = [&](int culprit, ErrorCode code, const std::string& text) {
        throw in_context("shuffle", channel.rank(), {code, text, culprit});
    };
    const auto reject_fault = [&](int rank, const std::string& fault) {
        if (fault.empty()) return;
        reject(rank, ErrorCode::invalid_argument, fmt::format("rank {} {}", rank, fault));
    };
    const auto& options = mine.options;
    std::string paths(options.spill_paths);
    if (paths.empty()) paths = channel.runtime().settings().spill_directory;
    const auto my_fault = find_fault(options, paths, ranks);
    const ConfigMessage message{options.partitions, limit, address, digest(options.owners, ranks)};
    const auto blobs = group.swap_blobs(
        Writer().put(message).put_text(my_fault).put_text(mine.fingerprint).blob());
    reject_fault(channel.rank(), my_fault);

    std::vector<ConfigMessage> messages;
    std::vector<std::string> fingerprints;
    for (int other = 0; other < ranks; ++other) {
        Reader reader(blobs[other]);
        messages.push_back(reader.get<ConfigMessage>());
        reject_fault(other, reader.get_text());
        if (fingerprints.emplace_back(reader.get_text()).empty()) fingerprints.back() = "records";
    }

    std::vector<std::uint64_t> addresses;
    for (int other = 0; other < ranks; ++other) {
        const auto& theirs = messages[other];
        std::string difference;
        if (fingerprints[other] != fingerprints[0]) {
            difference =
                fmt::format("rank 0 shuffles {}, but rank {} {}; every rank must do the same",
                            fingerprints[0], other, fingerprints[other]);
        } else if (theirs.partitions != messages[0].partitions) {
            difference = fmt::format(
                "partitions is {} on rank 0, but {} on rank {}; every rank must give the same",
                messages[0].partitions, theirs.partitions, other);
        } else if (theirs.owners_digest != messages[0].owners_digest) {
            difference = compare_owners(group, other, options);
        }
        if (!difference.empty()) reject(other, ErrorCode::mismatch, difference);
        addresses.push_back(theirs.address);
        limit = std::min(limit, theirs.limit);
    }
    return {make_partition_map(mine, ranks), mine.hidden_partitions, Sizes::plan(limit, ranks),
            std::move(addresses), std::move(paths)};
}

}  // namespace faro::shuffle
