core_sources += files('device.cpp')
cuda_module_sources = files('module.cpp')
