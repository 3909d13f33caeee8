core_sources += files('calls.cpp', 'host_side.cpp', 'nccl_link.cpp', 'route.cpp', 'staging.cpp')
