// Overlapping the parts of a test that spend their time waiting for a timeout.
#pragma once

#include "tests/support/processes.hpp"

#include <gtest/gtest.h>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <thread>

namespace faro::test {

/// Runs part(0) to part(count - 1), each in a process of its own, which prints its own failures.
inline void side_by_side(std::size_t count, const std::function<void(std::size_t)>& part) {
    std::deque<Fork> parts;
    for (std::size_t index = 0; index < count; ++index) {
        // Apart, so that their busy stretches seldom meet.
        if (index > 0) std::this_thread::sleep_for(250ms);
        parts.emplace_back([&] {
            part(index);
            std::fflush(nullptr);
            _exit(testing::Test::HasFailure() ? 1 : 0);
        });
    }
    for (const auto& one : parts) {
        // Each job of a part has its own deadline.
        while (!one.status()) std::this_thread::sleep_for(10ms);
        EXPECT_EQ(one.status(), 0) << "a part failed, as printed above";
    }
}

/// Runs `test` with each job. The test counts as skipped if this machine cannot run them all.
inline void side_by_side(std::vector<Job> jobs, const std::function<void(const Job&)>& test) {
    std::optional<std::string> obstacle;
    std::erase_if(jobs, [&](const Job& job) {
        const auto why = why_not(job);
        if (why) obstacle = why;
        return why.has_value();
    });
    // Made here, since a part ends without cleaning up what the program shares.
    if (std::ranges::any_of(jobs, &Job::on_hosts)) std::ignore = Hosts::shared(3);
    side_by_side(jobs.size(), [&](std::size_t index) { test(jobs[index]); });
    if (obstacle) GTEST_SKIP() << *obstacle;
}

}  // namespace faro::test
