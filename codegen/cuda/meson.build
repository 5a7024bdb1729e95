codegen_sources += files('attention.c', 'image.c', 'matrix.c', 'operands.c', 'print.c', 'recurrent.c', 'rows.c',
                         'target.c')

# With cuDNN's headers, the compiler can ask it about workspace. It never links the library.
fs = import('fs')
cuda_nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
cuda_home = cuda_nvcc.found() ? fs.parent(fs.parent(cuda_nvcc.full_path())) : '/usr/local/cuda'
cuda_probe_sources = files('probe.c')
cuda_probe_arguments = []
if cc.check_header('cudnn.h', args: ['-isystem', cuda_home / 'include'])
  cuda_probe_sources += files('../../runtime/cuda/engines/cudnn_graph.c')
  cuda_probe_arguments = ['-isystem', cuda_home / 'include',
                          '-DCUDNN_FOLDER="@0@"'.format(cuda_home / 'lib64')]
endif
cuda_probe = static_library('cuda_probe', cuda_probe_sources, c_args: cuda_probe_arguments,
                            dependencies: [ir, cc.find_library('dl', required: false)])
