// Precompiled for the test cases, which would spend a third of their time on these headers.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "lib/base/pch/core.hpp"
