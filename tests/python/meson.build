pytest_suites += {'python': {'folder': meson.current_source_dir()}}
