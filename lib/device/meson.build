core_sources += files('device.cpp', 'release_after.cpp')
cuda_module_sources = files('mapping.cpp', 'module.cpp')
