// Finds cc, c++, nvcc, the CUDA toolkit and cuDNN, from the environment and the usual places.
#include "driver/toolchain.h"

#include "base/files.h"
#include "base/process.h"
#include "codegen/cuda/installation.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

static const char *environment(const char *variable) {
  const char *value = getenv(variable);
  return value && *value ? value : NULL;
}

static const char *file_identity(Context *cx, const char *path) {
  struct stat status;
  if (stat(path, &status)) return "";
  return pool_format(cx, "%s %lld %lld\n", path_resolve(cx, path), (long long)status.st_size,
                     (long long)status.st_mtime);
}

// A variable holds a program and perhaps some words, as in "ccache gcc", or a path with spaces.
static Words command_from(Context *cx, const char *variable) {
  Words words = {0};
  if (program_find(cx, environment(variable)))
    PUSH(cx, &words, environment(variable));
  else
    words_add_from_environment(cx, &words, variable);
  const char *program = words.count ? program_find(cx, words.items[0]) : NULL;
  if (!program)
    fail(cx, "%s is '%s', and there is no such program", variable, environment(variable));
  words.items[0] = program;
  return words;
}

static Compiler find_compiler(Context *cx, const char *variable, Words usual, const char *package) {
  Compiler compiler = {.identity = ""};
  if (environment(variable)) compiler.command = command_from(cx, variable);
  for (int i = 0; !compiler.command.count && i < usual.count; i++) {
    const char *program = program_find(cx, usual.items[i]);
    if (program) PUSH(cx, &compiler.command, program);
  }
  if (!compiler.command.count)
    fail(cx, "cannot find %s: install %s or set %s ('arenac plan' and --emit source need neither)",
         path_name(usual.items[0]), package, variable);
  for (int i = 0; i < compiler.command.count; i++) {
    const char *program = program_find(cx, compiler.command.items[i]);
    if (program)
      compiler.identity = pool_format(cx, "%s%s", compiler.identity, file_identity(cx, program));
  }
  return compiler;
}

bool machine_is_foreign(const char *machine) {
  struct utsname host;
  return machine && !uname(&host) && strcmp(host.machine, machine) != 0;
}

static Words find_binutil(Context *cx, const char *variable, const char *name,
                          const char *machine) {
  Words usual = {0};
  PUSH(cx, &usual,
       machine_is_foreign(machine) ? pool_format(cx, "%s-linux-gnu-%s", machine, name) : name);
  return find_compiler(cx, variable, usual, "binutils").command;
}

static Compiler find_cc(Context *cx, const char *machine) {
  Words usual = {0};
  bool crosses = machine_is_foreign(machine);
  if (crosses)
    ADD_WORDS(cx, &usual, pool_format(cx, "%s-linux-gnu-gcc", machine));
  else
    ADD_WORDS(cx, &usual, "cc", "gcc", "clang");
  Compiler cc = find_compiler(cx, "CC", usual, crosses ? "that cross compiler" : "a C compiler");
  words_add_from_environment(cx, &cc.user_flags, "CFLAGS");
  return cc;
}

// It takes CFLAGS too, so that one variable puts a sanitizer on the whole program.
static Compiler find_cxx(Context *cx) {
  Words usual = {0};
  ADD_WORDS(cx, &usual, "g++", "c++", "clang++");
  Compiler cxx = find_compiler(cx, "CXX", usual, "a C++ compiler");
  words_add_from_environment(cx, &cxx.user_flags, "CFLAGS");
  words_add_from_environment(cx, &cxx.user_flags, "CXXFLAGS");
  return cxx;
}

static Compiler find_nvcc(Context *cx, const char *cuda_home) {
  Words usual = {0};
  ADD_WORDS(cx, &usual, path_join(cx, cuda_home, "bin/nvcc"), "nvcc");
  Compiler nvcc = find_compiler(cx, "NVCC", usual, "the CUDA toolkit");
  words_add_from_environment(cx, &nvcc.user_flags, "NVCCFLAGS");
  static const char *const read_by_nvcc[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS",
                                             "NVCC_CCBIN"};
  for (int i = 0; i < COUNT_OF(read_by_nvcc); i++)
    if (environment(read_by_nvcc[i]))
      nvcc.identity = pool_format(cx, "%s%d %s\n", nvcc.identity, i, environment(read_by_nvcc[i]));
  return nvcc;
}

// The compiler and the linker search /usr by themselves, and naming it would upset their order.
static void add_folder(Context *cx, Words *folders, const char *folder) {
  const char *path = path_resolve(cx, folder);
  if (path && !starts_with(path, "/usr/include") && words_find(*folders, path) < 0)
    PUSH(cx, folders, path);
}

static void add_headers(Context *cx, Toolchain *toolchain, const char *header) {
  toolchain->cuda_identity =
      pool_format(cx, "%s%s", toolchain->cuda_identity, file_identity(cx, header));
  add_folder(cx, &toolchain->cuda_header_folders, path_parent(cx, header));
}

// A library that is not linked still lends its folder, since cuDNN loads cuBLASLt by itself.
static void add_package(Context *cx, Toolchain *toolchain, CudaPackage package, bool is_linked) {
  if (!package.header) return;
  add_headers(cx, toolchain, package.header);
  add_folder(cx, &toolchain->cuda_library_folders, path_parent(cx, package.library));
  if (is_linked) PUSH(cx, &toolchain->cuda_libraries, package.library);
}

static CudaPackage require(Context *cx, const Recipe *recipe, CudaPackage package, bool is_used,
                           const char *name, const char *variable, const char *switch_name) {
  if (!package.header && recipe->is_emulated)
    fail(cx, "the emulator needs %s: install it, or set %s to the folder of its include and lib",
         name, variable);
  if (!package.header && is_used)
    fail(cx,
         "cannot find %s: install it, set %s to the folder of its include and lib, or compile with "
         "--disable %s",
         name, variable, switch_name);
  return package;
}

// The folders of pip's cuBLASLt also hold a CUDA runtime, so they come after the toolkit's.
static void find_cuda(Context *cx, const Recipe *recipe, Toolchain *toolchain) {
  const char *home = cuda_find_toolkit(cx);
  if (!home)
    fail(cx, "cannot find the CUDA toolkit: install it or set CUDA_HOME ('arenac plan' and --emit "
             "source need neither)");
  toolchain->compilers[TOOL_CXX] = find_cxx(cx);
  if (!recipe->is_emulated) toolchain->compilers[TOOL_NVCC] = find_nvcc(cx, home);

  const bool uses_cudnn = recipe->program.uses_cudnn, uses_cublas = recipe->program.uses_cublas;
  const CudaPackage cudnn =
      require(cx, recipe, cuda_find_cudnn(cx), uses_cudnn, "cuDNN", "CUDNN_HOME", "cudnn");
  const CudaPackage cublas =
      require(cx, recipe, cuda_find_cublas(cx), uses_cublas, "cuBLASLt", "CUBLAS_HOME", "cublas");
  add_package(cx, toolchain, cudnn, uses_cudnn && !recipe->is_emulated);
  add_headers(cx, toolchain, path_join(cx, home, "include/cuda_runtime_api.h"));
  const char *lib64 = path_join(cx, home, "lib64");
  add_folder(cx, &toolchain->cuda_library_folders,
             path_exists(lib64) ? lib64 : path_join(cx, home, "lib"));
  add_package(cx, toolchain, cublas, uses_cublas && !recipe->is_emulated);
  if (!recipe->is_parallel) return;
  const CudaPackage nccl = cuda_find_nccl(cx);
  if (!nccl.header)
    fail(cx, "cannot find NCCL: install it, or set NCCL_HOME to the folder of its include and lib");
  add_package(cx, toolchain, nccl, !recipe->is_emulated);
}

static void add_mpi(Context *cx, Toolchain *toolchain) {
  const CudaPackage mpi = find_mpi(cx);
  if (!mpi.header)
    fail(cx, "cannot find MPI, which starts the ranks of --parallel: install it (libopenmpi-dev on "
             "Debian), or set MPI_HOME to the folder of its include and lib");
  toolchain->mpi_header_folder = path_parent(cx, mpi.header);
  toolchain->mpi_library = mpi.library;
  toolchain->mpi_identity = file_identity(cx, mpi.header);
}

Toolchain toolchain_find(Context *cx, const Recipe *recipe) {
  Toolchain toolchain = {.compilers[TOOL_CC] = find_cc(cx, recipe->machine), .cuda_identity = ""};
  if (recipe->is_cuda) find_cuda(cx, recipe, &toolchain);
  if (recipe->is_parallel) add_mpi(cx, &toolchain);
  if (recipe->products & PRODUCT_LIBRARY) {
    toolchain.objcopy = find_binutil(cx, "OBJCOPY", "objcopy", recipe->machine);
    toolchain.ar = find_binutil(cx, "AR", "ar", recipe->machine);
  }
  return toolchain;
}

Words toolchain_compile_command(Context *cx, const Toolchain *toolchain, const Group *group) {
  const Compiler *compiler = &toolchain->compilers[group->tool];
  Words words = {0};
  words_append(cx, &words, compiler->command);
  words_append(cx, &words, group->flags);
  ADD_WORDS(cx, &words, "-I.");
  for (int i = 0; group->needs_cuda_headers && i < toolchain->cuda_header_folders.count; i++)
    ADD_WORDS(cx, &words, group->tool == TOOL_NVCC ? "-I" : "-isystem",
              toolchain->cuda_header_folders.items[i]);
  if (group->needs_mpi_header) ADD_WORDS(cx, &words, "-I", toolchain->mpi_header_folder);
  words_append(cx, &words, compiler->user_flags);
  return words;
}

Words toolchain_link_command(Context *cx, const Toolchain *toolchain, const Recipe *recipe,
                             Words objects, const char *output) {
  const Compiler *linker = &toolchain->compilers[recipe->linker];
  Words words = {0};
  words_append(cx, &words, linker->command);
  words_append(cx, &words, linker->user_flags);
  ADD_WORDS(cx, &words, GC_SECTIONS, "-o", output);
  words_append(cx, &words, objects);
  for (int i = 0; i < toolchain->cuda_library_folders.count; i++) {
    const char *folder = toolchain->cuda_library_folders.items[i];
    ADD_WORDS(cx, &words, "-L", folder, "-Xlinker", "-rpath", "-Xlinker", folder);
  }
  words_append(cx, &words, toolchain->cuda_libraries);
  if (recipe->is_parallel)
    ADD_WORDS(cx, &words, toolchain->mpi_library, "-Xlinker", "-rpath", "-Xlinker",
              path_parent(cx, toolchain->mpi_library));
  words_append(cx, &words, recipe->link_flags);
  words_add_from_environment(cx, &words, "LDFLAGS");
  return words;
}

static void add_run_path(Context *cx, Words *words, const char *folder) {
  PUSH(cx, words, pool_format(cx, "-Wl,-rpath,%s", folder));
}

Words toolchain_links_of_library(Context *cx, const Toolchain *toolchain, const Recipe *recipe) {
  Words words = {0};
  for (int i = 0; i < toolchain->cuda_library_folders.count && !recipe->is_emulated; i++) {
    PUSH(cx, &words, pool_format(cx, "-L%s", toolchain->cuda_library_folders.items[i]));
    add_run_path(cx, &words, toolchain->cuda_library_folders.items[i]);
  }
  words_append(cx, &words, toolchain->cuda_libraries);
  if (recipe->is_parallel) {
    PUSH(cx, &words, toolchain->mpi_library);
    add_run_path(cx, &words, path_parent(cx, toolchain->mpi_library));
  }
  words_append(cx, &words, recipe->link_flags);
  if (recipe->linker == TOOL_CXX) PUSH(cx, &words, CXX_LIBRARY);
  return words;
}
