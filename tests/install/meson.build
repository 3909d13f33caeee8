pytest_suites += {'install': {'folder': meson.current_source_dir()}}
