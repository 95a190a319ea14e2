project(
  'fastpls', 'c', 'cython',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
cython = meson.get_compiler('cython').cmd_array()
numpy_headers = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)

# Meson has no wildcards. This command takes a directory and patterns, and prints relative paths.
glob = [py, '-c', '''
import glob, sys
for pattern in sys.argv[2:]:
    for path in glob.glob(pattern, root_dir=sys.argv[1], recursive=True):
        print(path)
''']

# These flags let loops vectorize without changing any result. -ffast-math is omitted on purpose:
# linking with it changes the arithmetic of the whole host process.
math_args = ['-fno-math-errno', '-fno-trapping-math']

# -O3 triples the build time and gains nothing, because the hot loops are vectorized explicitly.
# Other optimization levels, such as the sanitizer build's, are left as they are.
is_release = get_option('optimization') == '3'
low_optimization = is_release ? ['-O1'] : []
high_optimization = is_release ? ['-O2'] : []

# C flags for generated code: glue_c_args if it only checks arguments and calls kernels, and
# loop_c_args if it has numeric loops of its own.
numpy_args = ['-I' + numpy_headers.stdout().strip(), '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']
glue_c_args = math_args + numpy_args + low_optimization
loop_c_args = (math_args + numpy_args + high_optimization +
  cc.get_supported_arguments('-fvect-cost-model=dynamic'))

# Each SIMD source is compiled once for each level. _kernels/dispatch.pyx selects one at import.
simd_args = math_args + ['-ffp-contract=fast', '-fopenmp-simd', '-Wno-psabi']
simd_levels = {'baseline': simd_args + high_optimization + ['-DSIMD_LEVEL=baseline']}
if host_machine.cpu_family() == 'x86_64'
  simd_levels = {
    'baseline': simd_args + low_optimization + ['-DSIMD_LEVEL=baseline'],
    'v3': simd_args + high_optimization + ['-DSIMD_LEVEL=v3', '-march=x86-64-v3'],
    'v4': simd_args + high_optimization + ['-DSIMD_LEVEL=v4', '-march=x86-64-v4'],
  }
endif
simd_headers = include_directories('src/fastpls/_kernels/simd')
simd_options = {'include_directories': simd_headers, 'gnu_symbol_visibility': 'hidden', 'pic': true}

# Cython's support code, such as typed views, is compiled once and shared by all extensions.
shared_utility_source = custom_target(
  output: '_cyutility.c',
  command: [
    cython, 'generate-shared', '@OUTPUT@',
    '--module-name', 'fastpls._kernels._cyutility', '-X', 'freethreading_compatible=True',
  ],
)
cython_args = [
  '--shared', 'fastpls._kernels._cyutility',
  '-X', 'boundscheck=' + (get_option('boundscheck') ? 'True' : 'False'),
  '-X', 'wraparound=False', '-X', 'cdivision=True', '-X', 'initializedcheck=False',
  '-X', 'auto_pickle=False', '-X', 'binding=False', '-X', 'freethreading_compatible=True',
]
extension_options = {
  'dependencies': [cc.find_library('m', required: false), dependency('threads')],
  'install': true,
}

subdir('src/fastpls/_kernels')

py.extension_module(
  '_core', 'src/fastpls/_core.pyx',
  cython_args: cython_args, c_args: glue_c_args, include_directories: simd_headers,
  subdir: 'fastpls', kwargs: extension_options,
)

# Sources and caches stay out of wheels.
package_directory = meson.current_source_dir() / 'src/fastpls'
source_patterns = ['**/*.pyx', '**/*.pxd', '**/*.c', '**/*.h', '**/meson.build']
sources = run_command(glob, package_directory, source_patterns, check: true)
caches = run_command(glob, package_directory, '**/__pycache__', check: true)
install_subdir(
  'src/fastpls',
  install_dir: py.get_install_dir(),
  exclude_files: sources.stdout().splitlines(),
  exclude_directories: caches.stdout().splitlines(),
)
