pytest_suites += {
  'python': {'folder': meson.current_source_dir(), 'depends': [gpu_doubles, gpu_modules]},
}
