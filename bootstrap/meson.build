core_sources += files('callback.cpp', 'threads.cpp')
