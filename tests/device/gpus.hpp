// Runs one test body on the doubles and on real GPUs.
//
//   using Gather = testing::TestWithParam<Rig>;
//   TEST_P(Gather, Works) {
//       run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
//           auto values = gpu.upload(std::vector{comm.rank()});
//           comm.allreduce(values, Reduce::max, gpu.stream);
//           EXPECT_THAT(values.download(), testing::ElementsAre(comm.size() - 1));
//       });
//   }
//   INSTANTIATE_TEST_SUITE_P(, Gather, testing::ValuesIn(rigs({Wiring::shm}, {2})),
//                            testing::PrintToStringParamName());   //
//                            Gather.Works/doubles_nccl_shm_2
//
// The test's own process must never touch CUDA, which does not survive a fork.
#pragma once

#include "lib/device/device.hpp"
#include "tests/device/doubles/doubles.hpp"
#include "tests/support/ranks.hpp"

/// A function of the CUDA runtime, as a program would call it, or of its double.
#define CUDA(name) reinterpret_cast<decltype(&(name))>(::faro::test::find_in_cuda(#name))

namespace faro::test {

[[nodiscard]] void* find_in_cuda(const char* name);

/// A path from the test program's directory, which holds in a copy of the build too.
[[nodiscard]] std::string beside_test(std::string_view path);

/// From now on this process has the doubles in place of CUDA and NCCL.
void use_doubles();

/// Why there is no real GPU, or no real NCCL, to test on.
[[nodiscard]] std::optional<std::string> why_no_hardware(bool nccl);

struct Rig {
    bool hardware = false;
    /// Without it, the ranks share a GPU and so must stage. With it each has its own or, where
    /// there are too few, a NCCL_HOSTID of its own.
    bool nccl = false;
    Job job{};
};
std::ostream& operator<<(std::ostream& stream, const Rig& rig);

/// Both routes, on the doubles and on hardware, for each wiring at each size.
[[nodiscard]] std::vector<Rig> rigs(const std::vector<Wiring>& wirings,
                                    const std::vector<int>& sizes);

/// A shuffle uses no NCCL, so one route is enough.
[[nodiscard]] std::vector<Rig> without_nccl(const std::vector<Wiring>& wirings, int size);

/// A rank's GPU, which is current on its thread.
class Gpu {
public:
    /// A contiguous range in GPU memory.
    template <class T>
    class Array : public std::span<T> {
    public:
        /// Through the stream, after whatever is on it.
        [[nodiscard]] std::vector<T> download() const { return gpu_->download<T>(*this); }

    private:
        friend class Gpu;
        Gpu* gpu_ = nullptr;
        std::shared_ptr<void> memory_;
    };

    /// The values arrive late, through the stream.
    template <class T>
    [[nodiscard]] Array<T> upload(const std::vector<T>& values) {
        Array<T> array;
        array.gpu_ = this;
        array.memory_ = upload_bytes(std::as_bytes(std::span(values)));
        static_cast<std::span<T>&>(array) = {static_cast<T*>(array.memory_.get()), values.size()};
        return array;
    }

    template <class T>
    [[nodiscard]] std::vector<T> download(std::span<const T> memory) {
        std::vector<T> values(memory.size());
        device.copy(values.data(), memory.data(), memory.size_bytes(), stream);
        finish();
        return values;
    }

    /// Holds the stream up until `work`, which may not call CUDA, has run.
    void on_stream(std::function<void()> work);

    /// cudaStreamSynchronize, which knows nothing of lost peers.
    void finish();

    Device& device = open_device();
    const std::shared_ptr<const Stream> own_stream = device.create_stream();
    Stream stream = *own_stream;

private:
    std::shared_ptr<void> upload_bytes(std::span<const std::byte> bytes);
};

Outcome run_on_gpus(const Rig& rig, const std::function<void(Communicator&, Process&, Gpu&)>& body);

}  // namespace faro::test
