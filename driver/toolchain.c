// Finds cc, c++, nvcc, the CUDA toolkit and cuDNN, from the environment and the usual places.
#include "driver/toolchain.h"

#include "base/files.h"
#include "base/process.h"

#include <glob.h>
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

static bool holds(Context *cx, const char *folder, const char *name) {
  return folder && path_exists(path_join(cx, folder, name));
}

static const char *find_cuda_home(Context *cx) {
  static const char *const header = "include/cuda_runtime_api.h";
  const char *given = environment("CUDA_HOME");
  if (given && !holds(cx, given, header))
    fail(cx, "CUDA_HOME is %s, which has no %s", given, header);
  if (given) return path_resolve(cx, given);
  const char *nvcc = program_find(cx, environment("NVCC") ? environment("NVCC") : "nvcc");
  const char *beside = nvcc ? path_parent(cx, path_parent(cx, path_resolve(cx, nvcc))) : NULL;
  if (holds(cx, beside, header)) return beside;
  if (holds(cx, "/usr/local/cuda", header)) return "/usr/local/cuda";
  fail(cx, "cannot find the CUDA toolkit: install it or set CUDA_HOME ('arenac plan' and --emit "
           "source need neither)");
}

// pip puts cuDNN among the packages of a Python, whose prefix is two levels above the program.
static void add_pip_cudnn(Context *cx, Words *homes, const char *prefix) {
  if (!prefix) return;
  Text pattern = text_new(cx);
  for (const char *at = prefix; *at; at++)
    text_print(&pattern, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
  text_print(&pattern, "/lib/python3*/*-packages/nvidia/cudnn");
  glob_t found;
  if (glob(text_string(&pattern), 0, NULL, &found)) return;
  for (size_t i = 0; i < found.gl_pathc; i++)
    PUSH(cx, homes, pool_format(cx, "%s", found.gl_pathv[i]));
  globfree(&found);
}

static Words cudnn_homes(Context *cx, const char *cuda_home) {
  Words homes = {0};
  if (environment("CUDNN_HOME")) {
    PUSH(cx, &homes, environment("CUDNN_HOME"));
    return homes;
  }
  ADD_WORDS(cx, &homes, cuda_home, path_join(cx, cuda_home, "../cudnn"), "/usr");
  add_pip_cudnn(cx, &homes, environment("VIRTUAL_ENV"));
  add_pip_cudnn(cx, &homes, environment("CONDA_PREFIX"));
  const char *python = program_find(cx, "python3"), *home = environment("HOME");
  add_pip_cudnn(cx, &homes, python ? path_parent(cx, path_parent(cx, python)) : NULL);
  add_pip_cudnn(cx, &homes, home ? path_join(cx, home, ".local") : NULL);
  add_pip_cudnn(cx, &homes, "/usr/local");
  return homes;
}

// The compiler and the linker search /usr by themselves, and naming it would upset their order.
static void add_home(Context *cx, Toolchain *toolchain, const char *home, const char *header) {
  toolchain->cuda_identity = pool_format(cx, "%s%s", toolchain->cuda_identity,
                                         file_identity(cx, path_join(cx, home, header)));
  const char *headers = path_resolve(cx, path_join(cx, home, "include"));
  if (!headers || !strcmp(headers, "/usr/include") ||
      words_find(toolchain->cuda_header_folders, headers) >= 0)
    return;
  PUSH(cx, &toolchain->cuda_header_folders, headers);
  const char *libraries =
      path_resolve(cx, path_join(cx, home, holds(cx, home, "lib64") ? "lib64" : "lib"));
  if (libraries) PUSH(cx, &toolchain->cuda_library_folders, libraries);
}

static void find_cuda(Context *cx, const Recipe *recipe, Toolchain *toolchain) {
  const char *home = find_cuda_home(cx);
  toolchain->compilers[TOOL_CXX] = find_cxx(cx);
  if (!recipe->is_emulated) toolchain->compilers[TOOL_NVCC] = find_nvcc(cx, home);

  Words homes = cudnn_homes(cx, home);
  const char *cudnn = NULL;
  for (int i = 0; !cudnn && i < homes.count; i++)
    if (holds(cx, homes.items[i], "include/cudnn.h")) cudnn = homes.items[i];
  if (!cudnn && recipe->is_emulated)
    fail(cx, "the emulator needs cuDNN: install it, or set CUDNN_HOME to the folder that has "
             "include/cudnn.h");
  if (!cudnn && recipe->program.uses_cudnn)
    fail(cx,
         "cannot find cuDNN: install it, set CUDNN_HOME to the folder that has include/cudnn.h, "
         "or compile with --disable cudnn");
  if (cudnn) add_home(cx, toolchain, cudnn, "include/cudnn.h");
  add_home(cx, toolchain, home, "include/cuda_runtime_api.h");
}

Toolchain toolchain_find(Context *cx, const Recipe *recipe) {
  Toolchain toolchain = {.compilers[TOOL_CC] = find_cc(cx, recipe->machine), .cuda_identity = ""};
  if (recipe->is_cuda) find_cuda(cx, recipe, &toolchain);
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
  words_append(cx, &words, compiler->user_flags);
  return words;
}

Words toolchain_link_command(Context *cx, const Toolchain *toolchain, const Recipe *recipe,
                             Words objects, const char *output) {
  const Compiler *linker = &toolchain->compilers[recipe->linker];
  Words words = {0};
  words_append(cx, &words, linker->command);
  words_append(cx, &words, linker->user_flags);
  ADD_WORDS(cx, &words, "-o", output);
  words_append(cx, &words, objects);
  for (int i = 0; i < toolchain->cuda_library_folders.count; i++) {
    const char *folder = toolchain->cuda_library_folders.items[i];
    ADD_WORDS(cx, &words, "-L", folder, "-Xlinker", "-rpath", "-Xlinker", folder);
  }
  words_append(cx, &words, recipe->link_flags);
  words_add_from_environment(cx, &words, "LDFLAGS");
  return words;
}
