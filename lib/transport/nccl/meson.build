core_sources += files('nccl.cpp')
nccl_module_sources = files('module.cpp')
