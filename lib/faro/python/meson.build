# `faro run` puts this folder in its ranks' PYTHONPATH, so it holds nothing else.
sitecustomize = import('fs').copyfile(
  '../../../tools/run/sitecustomize.py',
  install: true,
  install_dir: module_dir / 'python',
  install_tag: 'runtime',
)
