// Counts the words of files on any number of ranks, and prints the commonest.
//
//     faro run -n 4 word_count [--all] FILE...
//
// A word is a run of bytes between ASCII white space.
#include <faro/faro.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <unordered_map>

namespace {

using Tally = std::unordered_map<std::string, std::uint64_t>;
using Ranking = std::vector<std::pair<std::string, std::uint64_t>>;

constexpr std::uint64_t piece_bytes = faro::MiB;

bool is_letter(int byte) {
    return byte != EOF && byte != ' ' && (byte < '\t' || byte > '\r');
}

std::uint64_t size_of(const std::string& path) {
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    if (!error) return size;
    const auto why = error == std::errc::not_supported ? "not a regular file" : error.message();
    throw std::runtime_error("cannot read " + path + ": " + why);
}

/// Counts the words that start from byte `begin` up to byte `end`, wherever they stop.
void count_piece(const std::string& path, std::uint64_t begin, std::uint64_t end, Tally& tally) {
    std::filebuf file;
    if (file.open(path, std::ios::in | std::ios::binary) == nullptr) {
        throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    }
    if (begin > 0) {
        file.pubseekpos(static_cast<std::streamoff>(begin - 1));
        while (begin < end && is_letter(file.sbumpc())) ++begin;
    }
    std::string word;
    for (auto at = begin; at < end && file.sgetc() != EOF; at += word.size() + 1) {
        word.clear();
        for (int byte = 0; is_letter(byte = file.sbumpc());) word += static_cast<char>(byte);
        if (!word.empty()) ++tally[word];
    }
}

/// The files are cut into pieces, which are dealt to the ranks in turn.
Tally count_my_share(faro::Communicator& comm, const std::vector<std::string>& paths) {
    std::vector<std::uint64_t> sizes(paths.size());
    if (comm.rank() == 0) std::transform(paths.begin(), paths.end(), sizes.begin(), size_of);
    comm.broadcast(sizes, 0);

    Tally tally;
    int turn = 0;
    for (std::size_t file = 0; file < paths.size(); ++file) {
        for (std::uint64_t begin = 0; begin <= sizes[file]; begin += piece_bytes) {
            if (turn == comm.rank()) count_piece(paths[file], begin, begin + piece_bytes, tally);
            turn = (turn + 1) % comm.size();
        }
    }
    return tally;
}

/// Equal words meet in one partition. Returns the totals of the partitions that this rank owns.
template <class Counts>
Tally add_up(faro::Communicator& comm, const Counts& counts, std::size_t partitions) {
    faro::Shuffle shuffle(comm, {.partitions = partitions});
    std::string bytes;
    for (const auto& [word, count] : counts) {
        bytes.assign(reinterpret_cast<const char*>(&count), sizeof count).append(word);
        shuffle.insert(std::hash<std::string>()(word) % partitions,
                       std::as_bytes(std::span(bytes)));
    }
    shuffle.finish();

    Tally totals;
    for (const auto partition : shuffle.local_partitions()) {
        for (const faro::Record& record : shuffle.read(partition)) {
            std::uint64_t count = 0;
            std::memcpy(&count, record.data().data(), sizeof count);
            const auto word = record.data().subspan(sizeof count);
            totals[{reinterpret_cast<const char*>(word.data()), word.size()}] += count;
        }
        shuffle.release(partition);
    }
    return totals;
}

Ranking commonest(const Tally& tally, std::size_t most) {
    Ranking ranking(tally.begin(), tally.end());
    std::sort(ranking.begin(), ranking.end(), [](const auto& one, const auto& other) {
        return std::tie(other.second, one.first) < std::tie(one.second, other.first);
    });
    ranking.resize(std::min(most, ranking.size()));
    return ranking;
}

void count_words(faro::Communicator& comm, const std::vector<std::string>& paths,
                 std::size_t shown) {
    const auto mine = add_up(comm, count_my_share(comm, paths), comm.size());
    // Rank 0 owns the only partition, so it gets every rank's candidates.
    const auto candidates = add_up(comm, commonest(mine, shown), 1);

    std::array<std::uint64_t, 2> totals{0, mine.size()};
    for (const auto& [word, count] : mine) totals[0] += count;
    comm.allreduce(totals, faro::Reduce::sum);
    if (comm.rank() != 0) return;

    std::cerr << totals[0] << " words, " << totals[1] << " different\n";
    for (const auto& [word, count] : commonest(candidates, shown)) {
        std::cout << std::setw(7) << count << ' ' << word << '\n';
    }
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
}

}  // namespace

int main(int argc, char** argv) {
    std::vector<std::string> paths(argv + 1, argv + argc);
    const auto option = [&](std::string_view name) {
        const bool given = !paths.empty() && paths.front() == name;
        if (given) paths.erase(paths.begin());
        return given;
    };
    const bool help = option("--help");
    const std::size_t shown = option("--all") ? SIZE_MAX : 10;
    option("--");
    if (help || paths.empty()) {
        (help ? std::cout : std::cerr) << "usage: word_count [--all] [--] FILE...\n";
        return help ? 0 : 2;
    }

    // Outlives the handler, so that the cause is printed before the other ranks hear of it.
    std::optional<faro::Communicator> comm;
    try {
        comm = faro::Communicator::from_environment();
        count_words(*comm, paths, shown);
        return 0;
    } catch (const std::exception& error) {
        const auto* ours = dynamic_cast<const faro::Error*>(&error);
        const bool reported = ours != nullptr && ours->code() == faro::ErrorCode::aborted;
        if (!reported) std::cerr << "word_count: " + std::string(error.what()) + '\n';
        if (comm) comm->abort(error.what());
        return 1;
    }
}
