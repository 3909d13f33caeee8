// Inserting records whose data is in GPU memory.
#include "collectives/shuffle/state.hpp"

namespace faro {
namespace {

using namespace shuffle;

constexpr std::string_view gpu_insert_call = "shuffle insert";

/// Queued inserts keep their headers and lists outside the memory limit, so they are bounded.
constexpr std::size_t most_queued_host_bytes = MiB;

}  // namespace

void ShuffleState::insert(std::size_t partition, ByteView header, ByteView data, Stream stream) {
    check_range(gpu_insert_call, partition);
    const auto whole = header.empty() ? 0 : data.size() + header.size();
    insert_from_gpu({{config_.map.position_of(partition), data, header, whole, {header.size()}}},
                    data, stream);
}

void ShuffleState::insert(std::span<const std::size_t> partitions,
                          std::span<const std::size_t> offsets, ByteView data, Stream stream) {
    if (offsets.size() != partitions.size() + 1) {
        refuse(gpu_insert_call,
               fmt::format("there are {} offsets for {} partitions; give one more, for the end",
                           offsets.size(), partitions.size()));
    }
    std::vector<GpuRecord> records;
    for (std::size_t index = 0; index < partitions.size(); ++index) {
        check_range(gpu_insert_call, partitions[index]);
        const auto start = offsets[index];
        const auto end = offsets[index + 1];
        if (start > end || end > data.size()) {
            refuse(gpu_insert_call,
                   fmt::format("offsets[{}] is {}, but must be from {} to the data's size, {}",
                               index + 1, end, start, data.size()));
        }
        records.push_back(
            {config_.map.position_of(partitions[index]), data.subspan(start, end - start)});
    }
    const auto used =
        records.empty() ? ByteView() : data.first(offsets.back()).subspan(offsets.front());
    insert_from_gpu(std::move(records), used, stream);
}

/// All of the records' GPU bytes lie in `data`. Only the first record may have a header.
void ShuffleState::insert_from_gpu(std::vector<GpuRecord> records, ByteView data, Stream stream) {
    if (!finished_ && channel_.failed()) throw_failure();
    auto& device = open_gpu(gpu_insert_call, data.empty() ? nullptr : data.data(), stream);
    if (!data.empty() && !(device.holds(data.data()) && device.holds(&data.back()))) {
        refuse(gpu_insert_call,
               fmt::format("the data is not in the memory of GPU {}, which this rank's "
                           "shuffles use; insert host memory without a Stream",
                           device.facts().ordinal));
    }
    try {
        if (!sender_.closed()) {
            GpuSender::Insert insert{std::move(records), nullptr};
            if (gpu_sender_.queued_bytes() + insert.host_bytes() <= most_queued_host_bytes)
                insert.memory = try_copy(insert.records, data, stream);
            const bool must_wait = !insert.memory;
            const auto ended = gpu_sender_.add(std::move(insert), stream);
            if (ended.valid() && must_wait) gpu_sender_.await(ended);
            if (ended.valid()) return;
        }
    } catch (...) {
        fail_and_throw();
    }
    refuse(gpu_insert_call, "this rank has called finish(), so it can insert no more");
}

/// Copies the records to staging memory, in stream order, and points them there. Returns the owner
/// of the copy. If there is no room it returns null, and the records must be sent where they are.
std::shared_ptr<const void> ShuffleState::try_copy(std::vector<GpuRecord>& records, ByteView data,
                                                   Stream stream) {
    const auto header = records.empty() ? ByteView() : records[0].host;
    const auto copy = std::make_shared<std::pair<Block, Bytes>>();
    auto& [block, header_copy] = *copy;
    try {
        if (!data.empty()) block = store_->gpu_account()->try_take(data.size(), Use::staging);
    } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_resources) throw;
    }
    if (!data.empty() && !block) return nullptr;
    header_copy.assign(header.begin(), header.end());
    for (auto& record : records) {
        if (block)
            record.gpu = {block.data() + (record.gpu.data() - data.data()), record.gpu.size()};
        if (!record.host.empty()) record.host = header_copy;
    }
    store_->gpu().device()->copy(block.data(), data.data(), data.size(), stream);
    return copy;
}

Device& ShuffleState::open_gpu(std::string_view call, const void* memory, Stream stream) {
    try {
        auto& device = store_->gpu().open(memory);
        device.refuse_capture(stream);
        return device;
    } catch (const Error& error) {
        throw in_context(call, channel_.rank(), {error.code(), error.what(), channel_.rank()});
    }
}

}  // namespace faro
