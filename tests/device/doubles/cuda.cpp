// The CUDA double's GPUs and streams. A stream is a thread that runs late.
#include "tests/device/doubles/world.hpp"

#include <thread>
#include <utility>

using namespace doubles;

namespace {

constexpr std::chrono::microseconds lateness{200};

thread_local auto capture_mode = cudaStreamCaptureModeGlobal;
thread_local cudaError_t last_error = cudaSuccess;
thread_local std::map<int, CUstream_st*> thread_streams;

int gpus() {
    const char* count = std::getenv("DOUBLE_GPUS");
    return count != nullptr ? std::atoi(count) : 8;
}

CUstream_st& stream_of(cudaStream_t handle) {
    if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
        auto& known =
            (handle == cudaStreamPerThread ? thread_streams : world.legacy_streams)[current()];
        if (known == nullptr) known = &world.streams.emplace_back(CUstream_st{current()});
        return *known;
    }
    if (handle->destroyed) misuse("a destroyed stream");
    if (handle->gpu != current()) misuse("a stream of another GPU than the current one");
    return *handle;
}

void run(CUstream_st& stream) {
    Lock lock(world.mutex);
    while (!stream.work.empty()) {
        auto work = std::move(stream.work.front());
        lock.unlock();
        std::this_thread::sleep_for(lateness);
        std::exchange(work, nullptr)();
        lock.lock();
        stream.work.pop_front();
        ++stream.finished;
        world.changed.notify_all();
    }
}

CUevent_st end_of(CUstream_st& stream) {
    return {stream.gpu, &stream, stream.finished + stream.work.size()};
}

void await(Lock& lock, CUevent_st point) {
    world.changed.wait(lock, [&] { return point.reached(); });
}

}  // namespace

cudaError_t doubles::refuse(cudaError_t error) {
    return last_error = error;
}

int& doubles::chosen() {
    thread_local int gpu = -1;
    return gpu;
}

int doubles::current() {
    chosen() = std::max(chosen(), 0);
    world.contexts |= 1U << chosen();
    return chosen();
}

CUevent_st doubles::end_of(cudaStream_t handle) {
    return ::end_of(stream_of(handle));
}

void doubles::unsafe_in_capture(const std::string& call) {
    if (capture_mode == cudaStreamCaptureModeRelaxed) return;
    for (const auto& stream : world.streams) {
        if (stream.capturing) misuse(call + " that spoils the capture of a graph");
    }
}

void doubles::misuse(const std::string& what) {
    std::fprintf(stderr, "misuse: %s\n", what.c_str());
    std::abort();
}

bool doubles::must_fail(const char* function) {
    const Lock lock(world.mutex);
    auto& [after, times] = world.failures[function];
    if (times == 0 || after-- > 0) return false;
    --times;
    return true;
}

void doubles::enqueue(cudaStream_t handle, std::function<void()> work) {
    const Lock lock(world.mutex);
    auto& stream = stream_of(handle);
    if (stream.capturing) misuse("work on a stream that is capturing");
    stream.work.push_back(std::move(work));
    if (stream.work.size() == 1) std::thread(run, std::ref(stream)).detach();
}

void doubles_fail(const char* function, int after, int times) {
    const Lock lock(world.mutex);
    world.failures[function] = {after, times};
}

int doubles_times_to_fail(const char* function) {
    const Lock lock(world.mutex);
    return world.failures[function].second;
}

unsigned doubles_contexts() {
    return world.contexts;
}

// The parameters have CUDA's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetLastError() {
    return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the double failed on request";
}

cudaError_t cudaGetDeviceCount(int* count) {
    *count = gpus();
    return *count > 0 ? cudaSuccess : refuse(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* gpu) {
    *gpu = std::max(chosen(), 0);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= gpus()) return refuse(cudaErrorInvalidDevice);
    chosen() = gpu;
    current();
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
    doubles::enqueue(stream, [=] { function(argument); });
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
    const Lock lock(world.mutex);
    *stream = &world.streams.emplace_back(CUstream_st{current()});
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const Lock lock(world.mutex);
    stream_of(stream).destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    Lock lock(world.mutex);
    await(lock, end_of(stream_of(stream)));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    Lock lock(world.mutex);
    std::vector<CUevent_st> ends;
    for (auto& stream : world.streams) {
        if (stream.gpu == current()) ends.push_back(end_of(stream));
    }
    for (const auto end : ends) await(lock, end);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    const Lock lock(world.mutex);
    stream_of(stream).capturing = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    const Lock lock(world.mutex);
    stream_of(stream).capturing = false;
    *graph = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    const Lock lock(world.mutex);
    const bool capturing = stream_of(stream).capturing;
    *status = capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    current();
    std::swap(*mode, capture_mode);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
    *event = new CUevent_st{current()};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    const Lock lock(world.mutex);
    if (event->gpu != stream_of(stream).gpu) misuse("an event on another GPU's stream");
    *event = end_of(stream_of(stream));
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    if (must_fail("cudaEventQuery")) return refuse(cudaErrorLaunchFailure);
    const Lock lock(world.mutex);
    unsafe_in_capture("a query");
    return event->reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    Lock lock(world.mutex);
    unsafe_in_capture("a wait");
    await(lock, *event);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    const auto point = (Lock(world.mutex), *event);
    doubles::enqueue(stream, [point] {
        Lock lock(world.mutex);
        await(lock, point);
    });
    return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
