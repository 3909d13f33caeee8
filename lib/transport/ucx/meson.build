core_sources += files('ucx.cpp')
