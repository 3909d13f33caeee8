# The doubles are compiled against the real headers, so without those there is nothing to run.
gpu_doubles = []
if not nccl_dep.found()
  test('device', find_program('sh'), args: ['-c', 'echo "CUDA or NCCL is not installed"; exit 77'])
  subdir_done()
endif
subdir('doubles')
gpu_support_dep = declare_dependency(
  sources: files('gpus.cpp'),
  dependencies: [core_dep, cuda_headers_dep],
)

suites += {
  'device': {
    'sources': files(
      'chaos_test.cpp',
      'collectives_test.cpp',
      'direct_test.cpp',
      'failure_test.cpp',
      'messages_test.cpp',
      'parts_test.cpp',
      'reductions_test.cpp',
      'shuffle_test.cpp',
      'table_test.cpp',
    ),
    'dependencies': [gpu_support_dep, dependency('nlohmann_json', include_type: 'system')],
    'depends': [gpu_doubles, gpu_modules, ucx_module, sanitized ? [] : [faro_command, faro_perf]],
    'sanitize': 'Results.*/doubles_*_threads_3:GpuMessaging.Runs*/doubles_nccl_shm_3:Loss.*Synchronize*/doubles_*_shm_3:GpuShuffle*/doubles_*_threads_3:GpuShuffleMemory.A*/doubles*:GpuDirect.*/doubles*:GpuTablePaths.Mixes*/doubles_*_threads_3:GpuTable.Names*/doubles*',
  },
}
