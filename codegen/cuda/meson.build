codegen_sources += files(
  'attention.c',
  'channel_sums.c',
  'conv.c',
  'conv_library.c',
  'conv_product.c',
  'image.c',
  'installation.c',
  'kernel_files.c',
  'lookup.c',
  'maps.c',
  'matrix.c',
  'narrow.c',
  'narrow_library.c',
  'narrow_weights.c',
  'operands.c',
  'prepare.c',
  'print.c',
  'recurrent.c',
  'rows.c',
  'sort.c',
  'target.c',
  'terms.c',
  'totals.c',
  'unwind.c',
  'weight_gradient.c',
  'workspace.c',
)

# With cuDNN's headers, the compiler can ask it about workspace. It never links the library.
cuda_nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
cuda_home = cuda_nvcc.found() ? fs.parent(fs.parent(cuda_nvcc.full_path())) : '/usr/local/cuda'
cudnn_home = run_command('sh', '-c', 'echo "${CUDNN_HOME:-$0}"', cuda_home, check: true).stdout().strip()
cuda_includes = ['-isystem', cudnn_home / 'include', '-isystem', cuda_home / 'include']
cuda_probe_sources = files('probe.c')
cuda_probe_arguments = []
if cc.check_header('cudnn.h', args: cuda_includes)
  cuda_probe_sources += files('../../runtime/cuda/engines/cudnn_graph.c')
  cuda_probe_arguments = cuda_includes + '-DHAS_CUDNN_HEADERS'
endif
cuda_probe = static_library('cuda_probe', cuda_probe_sources, c_args: cuda_probe_arguments,
                            dependencies: [ir, cc.find_library('dl', required: false)])
