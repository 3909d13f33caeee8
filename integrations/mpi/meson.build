# lib/ builds these, so that the build tree has the installed layout.
dropin_sources = files('preload/entry_points.cpp', 'preload/libraries.cpp')
dropin_module_sources = files(
  'arithmetic.cpp',
  'basic_type.cpp',
  'binding.cpp',
  'collectives.cpp',
  'completion.cpp',
  'datatype.cpp',
  'gpu_memory.cpp',
  'group.cpp',
  'init.cpp',
  'loop.cpp',
  'memory.cpp',
  'module.cpp',
  'narrowing.cpp',
  'progress.cpp',
  'reductions.cpp',
  'report.cpp',
  'request.cpp',
  'rooted.cpp',
  'side.cpp',
  'usage.cpp',
)

# One MPI of each family that has its own binary interface. The chosen MPI comes first.
mpi_families = {}
unserved = []
if mpi_c_dep.found()
  candidates = [mpi_c_dep]
  foreach package : ['ompi-c', 'mpich']
    candidates += dependency(package, include_type: 'system', required: false)
  endforeach
  foreach candidate : candidates
    foreach family, macro : {'openmpi': 'OPEN_MPI', 'mpich': 'MPICH'}
      if family in mpi_families or not candidate.found()
        continue
      endif
      mpi = declare_dependency(dependencies: candidate, compile_args: mpi_c_only, version: candidate.version())
      if cxx.get_define(macro, prefix: '#include <mpi.h>', dependencies: mpi) != ''
        mpi_families += {family: mpi}
      endif
    endforeach
    if mpi_families == {} and unserved == []
      unserved = ['not @0@, which is of neither family'.format(candidate.name())]
      warning(
        'The MPI drop-in cannot serve @0@: its mpi.h defines neither OPEN_MPI nor MPICH,'.format(candidate.name()),
        'and faro knows only those two binary interfaces. The rest of faro works with this MPI.',
      )
    endif
  endforeach
endif
served = mpi_families.keys() + unserved
summary('MPI drop-in for', served == [] ? false : served, list_sep: ', ', bool_yn: true, section: 'Optional features')
