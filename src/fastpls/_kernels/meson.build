# For each package: its SIMD source, if any, and the C flags of each Cython module. Module names
# must be unique across packages, because they share one build directory.
packages = {
  '.': {
    'simd': 'simd/matrix.c',
    'modules': {
      'arrays': glue_c_args,
      'blas': glue_c_args,
      'centered': loop_c_args,
      'components': glue_c_args,
      'dispatch': loop_c_args,
      'gram': glue_c_args,
      'linalg': glue_c_args,
      'maps': loop_c_args,
      'operators': loop_c_args,
      'parallel': glue_c_args,
      'primal': glue_c_args,
      'scatter': loop_c_args,
    },
  },
  'batch': {
    'simd': 'lanes.c',
    'modules': {
      'lane_operators': glue_c_args,
      'products': loop_c_args,
      'scaling': loop_c_args,
      'solver': glue_c_args,
    },
  },
  'detector': {'simd': 'detector_kernels.c', 'modules': {'cascade': glue_c_args}},
  'manifold': {'modules': {'solvers': loop_c_args}},
  'methods': {
    'simd': 'method_kernels.c',
    'modules': {
      'intervals': loop_c_args,
      'local': loop_c_args,
      'missing': glue_c_args,
      'sparse': loop_c_args,
    },
  },
  'vision': {
    'simd': 'image_kernels.c',
    'modules': {
      'descriptors': loop_c_args,
      'pipeline': glue_c_args,
      'regressors': loop_c_args,
      'sampling': loop_c_args,
      'steps': glue_c_args,
    },
  },
}

py.extension_module(
  '_cyutility', shared_utility_source,
  c_args: glue_c_args, install: true, subdir: 'fastpls/_kernels',
)

fs = import('fs')

foreach directory, package : packages
  simd_libraries = []
  foreach level, c_args : package.has_key('simd') ? simd_levels : {}
    simd_libraries += static_library(
      fs.stem(package['simd']) + '_' + level, directory / package['simd'],
      c_args: c_args, kwargs: simd_options,
    )
  endforeach

  # Cython takes as long to start as to translate a module, so one process does a whole package.
  inputs = []
  outputs = []
  foreach name, _ : package['modules']
    inputs += directory / name + '.pyx'
    outputs += name + '.c'
  endforeach
  headers = run_command(glob, meson.current_source_dir(), '*.pxd', directory / '*.pxd', check: true)
  generated = custom_target(
    input: inputs, output: outputs, depend_files: headers.stdout().splitlines(),
    command: [cython, cython_args, '@INPUT@', '-o', '@OUTDIR@'],
  )

  index = 0
  foreach name, c_args : package['modules']
    py.extension_module(
      name, generated[index],
      c_args: c_args, link_with: simd_libraries,
      include_directories: [simd_headers, include_directories(directory)],
      subdir: directory == '.' ? 'fastpls/_kernels' : 'fastpls/_kernels' / directory,
      kwargs: extension_options,
    )
    index += 1
  endforeach
endforeach
