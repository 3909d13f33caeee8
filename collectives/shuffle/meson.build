core_sources += files(
  'batch.cpp',
  'delivery.cpp',
  'inbox.cpp',
  'outbox.cpp',
  'parcel.cpp',
  'placement.cpp',
  'records.cpp',
  'shuffle.cpp',
  'state.cpp',
  'store.cpp',
  'terms.cpp',
)
