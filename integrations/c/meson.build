# Part of libfaro itself, so that C programs link what C++ programs do.
c_api_sources = files('boundary.cpp', 'collectives.cpp', 'communicator.cpp', 'shuffles.cpp')
