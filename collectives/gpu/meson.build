core_sources += files('calls.cpp')
