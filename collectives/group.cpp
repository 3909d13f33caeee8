#include "collectives/group.hpp"

namespace faro {
namespace {

Hosts hosts_of(const Channel& channel) {
    std::vector<int> labels;
    for (const int peer : channel.peers()) labels.push_back(channel.runtime().host_of(peer));
    return Hosts(labels);
}

}  // namespace

Ticket::Ticket(std::shared_ptr<Runtime> runtime, std::size_t local_ranks)
    : runtime_(std::move(runtime)),
      board_(shm::Board::create(runtime_->heap(), local_ranks)),
      card_{runtime_->access()->directory.reserve(), runtime_->heap().offset_of(board_.get())} {}

Ticket::~Ticket() {
    if (!board_) return;
    // The others may have formed the group all the same, and must find this board blank.
    const auto access = runtime_->access();
    access->directory.release(card_.address);
    access->directory.keep(std::move(board_));
}

Group::Group(Ticket ticket, const std::vector<int>& peers, std::span<const Card> cards)
    : channel(ticket.runtime_, peers, ticket.card_.address),
      hosts(hosts_of(channel)),
      tuning(channel.runtime().machine().caches, local_ranks().size(),
             channel.runtime().patience().crowded()) {
    channel.retire(std::move(ticket.board_));
    std::vector<std::uint64_t> addresses;
    for (const auto& card : cards) addresses.push_back(card.address);
    channel.connect(std::move(addresses));
    const auto& runtime = channel.runtime();
    for (const int member : local_ranks()) {
        boards_.emplace_back(
            member == rank() ? *runtime.heap().segment() : runtime.segment_of(peers[member]),
            cards[member].board, local_ranks().size());
    }
}

shm::Mesh Group::mesh(shm::Board::Use use, std::span<const int> ranks) const {
    const auto& runtime = channel.runtime();
    const auto index_of = [this](int member) {
        return static_cast<std::size_t>(hosts.index(member));
    };
    std::vector<shm::Mesh::Partner> partners;
    for (const int member : ranks) {
        if (member == rank()) continue;
        partners.push_back({member, index_of(member),
                            &runtime.neighbors().at(channel.peers()[member]),
                            boards_[index_of(member)]});
    }
    return {use,
            *runtime.heap().segment(),
            boards_[index_of(rank())],
            index_of(rank()),
            boards_.size(),
            partners,
            tuning};
}

}  // namespace faro
