# The modules that libfaro loads on demand. Their sources are in the folders they serve.
module_dir = get_option('libdir') / 'faro'
