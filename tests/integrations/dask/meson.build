pytest_suites += {'dask': {'folder': meson.current_source_dir()}}
