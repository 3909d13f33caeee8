core_sources += files('ucx.cpp')

ucx_card_source = files('card.cpp')
ucx_module_sources = ucx_card_source + files(
  'devices.cpp',
  'link.cpp',
  'module.cpp',
  'remarks.cpp',
  'worker.cpp',
)
