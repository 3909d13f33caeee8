# What the wheel is built with, and the libraries that it bundles.
channels: [conda-forge]
dependencies:
  # conda-forge's libraries need this glibc, so its sysroot for 2.12 would gain nothing.
  - sysroot_linux-64=2.17
  # The newest GCC that this nvcc accepts.
  - gxx_impl_linux-64=14
  - python=3.12
  - pip
  - ninja
  - pkg-config
  - cli11=2.7
  - fmt=12.2
  - libhwloc=2.13=default*
  # The build without ICU.
  - libxml2-16=2.15.4=hbdfff7e*
  - libhwy=1.4
  - libsodium=1.0.22
  - lz4-c=1.10
  - nlohmann_json=3.12
  - xxhash=0.8.3
  - zstd=1.5.7
  # A CUDA 12 runtime works with the drivers for both 12 and 13.
  - cuda-version=12.9
  - cuda-nvcc-impl
  - cuda-cudart-static
  - cuda-driver-dev
  - cuda-nvtx-dev
