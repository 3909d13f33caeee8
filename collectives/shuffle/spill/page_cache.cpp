#include "collectives/shuffle/spill/page_cache.hpp"

#include "lib/base/units.hpp"

#include <cstdlib>

namespace faro::shuffle {

std::shared_ptr<const Page> PageCache::load(const SortedRun& run, std::uint64_t offset,
                                            const PageHeader& header) {
    const Address address{run.file.get(), offset};
    {
        const std::lock_guard lock(mutex_);
        const auto found = by_address_.find(address);
        if (found != by_address_.end()) return found->second->page;
    }
    if (header.body_bytes() > geometry_.page) run.file->fail_damaged("too long a page", offset);
    auto block = make_room(geometry_.page);
    const auto memory = block ? block.memory() : callers_memory(geometry_.page);
    PageHeader next;
    read(run, offset, header, memory.get(), &next);
    auto page = std::make_shared<const Page>(
        Page{{0, header.parcel, memory},
             reinterpret_cast<const Origin*>(memory.get() + header.parcel.bytes()),
             next});
    if (!page->parcel.well_formed({position_in(header.first), header.last + 1}, true)) {
        run.file->fail_damaged("a malformed page", offset);
    }
    if (!block) return page;

    const std::lock_guard lock(mutex_);
    if (const auto found = by_address_.find(address); found != by_address_.end()) {
        return found->second->page;
    }
    entries_.push_back({address, std::move(block), page});
    bytes_ += entries_.back().block.size();
    by_address_.emplace(address, std::prev(entries_.end()));
    return page;
}

void PageCache::forget(const SortedRun& run, std::uint64_t offset) {
    const std::lock_guard lock(mutex_);
    const auto found = by_address_.find({run.file.get(), offset});
    if (found != by_address_.end()) drop(found->second);
}

void PageCache::read(const SortedRun& run, std::uint64_t offset, const PageHeader& header,
                     std::byte* body, PageHeader* next) {
    const Trace::Range traced(trace_, "spill read", "bytes", header.body_bytes());
    run.read_body(offset, header, body, next);
    read_ += sizeof header + header.stored_bytes();
}

std::shared_ptr<std::byte> PageCache::borrow(std::size_t bytes, Pinning pinning) {
    const auto block = make_room(bytes, pinning);
    return block ? block.memory() : callers_memory(bytes);
}

std::size_t PageCache::clear() noexcept {
    const std::lock_guard lock(mutex_);
    by_address_.clear();
    entries_.clear();
    return bytes_.exchange(0);
}

/// Empty if senders hold all the memory, or the disk is full. The reader must then go on without
/// it, since the senders may be waiting for the reader.
Block PageCache::make_room(std::size_t bytes, Pinning pinning) {
    for (;;) {
        if (this->bytes() > account_.limit() / 2 && drop_oldest()) continue;
        if (auto block = account_.try_take(bytes, use_, pinning)) return block;
        if (use_ != Use::spilling) {
            auto shortage = account_.shortage(bytes);
            shortage.for_cache = true;
            try {
                Block block;
                const auto taken = [&] {
                    return bool(block = account_.try_take(bytes, use_, pinning));
                };
                if (account_.spiller().reclaim(shortage, taken) > 0) continue;
                if (block) return block;
            } catch (const Error&) {
                // The records that could not be spilled are still in memory, so none is lost.
            }
        }
        if (!drop_oldest()) return {};
    }
}

bool PageCache::drop_oldest() {
    const std::lock_guard lock(mutex_);
    if (entries_.empty()) return false;
    drop(entries_.begin());
    return true;
}

void PageCache::drop(std::list<Entry>::iterator entry) noexcept {
    bytes_ -= entry->block.size();
    by_address_.erase(entry->address);
    entries_.erase(entry);
}

std::shared_ptr<std::byte> callers_memory(std::size_t bytes) {
    void* memory = nullptr;
    if (posix_memalign(&memory, Heap::alignment, bytes) != 0) {
        throw StorageError(ErrorCode::out_of_resources, "has no memory to read a record of {}",
                           format_bytes(bytes));
    }
    return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace faro::shuffle
