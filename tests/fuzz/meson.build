# libFuzzer targets. As tests they run briefly from a fixed seed. See docs/contributing.md.
clang = find_program('clang++-14', 'clang++', required: false)
if sanitized
  subdir_done()
elif not clang.found()
  test('fuzz', find_program('sh'), args: ['-c', 'echo "clang is not installed"; exit 77'])
  subdir_done()
endif

# Each is compiled again here, so that the fuzzer sees its branches.
parsers = {
  'handshake': files('../../lib/net/handshake.cpp'),
  'store': files('../../bootstrap/store_wire.cpp', '../../lib/base/wire.cpp'),
  'tcp': files('../../lib/transport/tcp/frame_reader.cpp'),
}
root = meson.project_source_root()
foreach name, parser : parsers
  fuzzer = custom_target(
    input: [name + '.cpp', parser, core_lib],
    output: 'fuzz-' + name,
    command: [
      [clang, '-std=c++20', '-g', '-I', root, '-I', root / 'include'],
      ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all'],
      ['@INPUT@', '-lfmt', '-lsodium', '-o', '@OUTPUT@'],
    ],
  )
  test('fuzz-' + name, find_program('env'), args: [fuzzer, '-seed=1', '-runs=20000'], timeout: 300)
endforeach
