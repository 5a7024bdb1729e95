// A library is sought in the folder that its variable names, or else in the toolkit, in the system,
// and among the packages that pip has installed for the Pythons at hand.
#include "codegen/cuda/installation.h"

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *variable, *header;
  const char *library;     // a pattern; pip makes no link without the version
  const char *pip_folders; // a pattern, under site-packages/nvidia
} Sought;

static const char *environment(const char *variable) {
  const char *value = getenv(variable);
  return value && *value ? value : NULL;
}

// The paths under `folder` that match the pattern, in order.
static Words find_under(Context *cx, const char *folder, const char *pattern) {
  Words paths = {0};
  if (!folder) return paths;
  Text whole = text_new(cx);
  for (const char *at = folder; *at; at++)
    text_print(&whole, strchr("*?[{\\", *at) ? "\\%c" : "%c", *at);
  text_print(&whole, "/%s", pattern);
  glob_t found;
  if (glob(text_string(&whole), GLOB_BRACE, NULL, &found)) return paths;
  for (size_t i = 0; i < found.gl_pathc; i++)
    PUSH(cx, &paths, pool_format(cx, "%s", found.gl_pathv[i]));
  globfree(&found);
  return paths;
}

static const char *first_under(Context *cx, const char *folder, const char *pattern) {
  const Words paths = find_under(cx, folder, pattern);
  return paths.count ? paths.items[0] : NULL;
}

// The prefix of an installed program, which lies in its bin.
static const char *prefix_of(Context *cx, const char *program) {
  return program ? path_parent(cx, path_parent(cx, program)) : NULL;
}

const char *cuda_find_toolkit(Context *cx) {
  static const char *const header = "include/cuda_runtime_api.h";
  const char *given = environment("CUDA_HOME");
  if (given && !first_under(cx, given, header))
    fail(cx, "CUDA_HOME is %s, which has no %s", given, header);
  if (given) return path_resolve(cx, given);
  const char *nvcc = program_find(cx, environment("NVCC") ? environment("NVCC") : "nvcc");
  const char *beside = prefix_of(cx, nvcc ? path_resolve(cx, nvcc) : NULL);
  if (first_under(cx, beside, header)) return beside;
  return first_under(cx, "/usr/local/cuda", header) ? "/usr/local/cuda" : NULL;
}

static Words usual_homes(Context *cx, const Sought *sought) {
  Words homes = {0};
  const char *toolkit = cuda_find_toolkit(cx), *user = environment("HOME");
  if (toolkit) ADD_WORDS(cx, &homes, toolkit, path_join(cx, toolkit, "../cudnn"));
  ADD_WORDS(cx, &homes, "/usr");
  const char *const pythons[] = {environment("VIRTUAL_ENV"), environment("CONDA_PREFIX"),
                                 prefix_of(cx, program_find(cx, "python3")),
                                 user ? path_join(cx, user, ".local") : NULL, "/usr/local"};
  const char *packages = pool_format(cx, "lib/python3*/*-packages/nvidia/%s", sought->pip_folders);
  for (int i = 0; i < COUNT_OF(pythons); i++)
    words_append(cx, &homes, find_under(cx, pythons[i], packages));
  return homes;
}

static CudaPackage look_in(Context *cx, const char *home, const Sought *sought) {
  const char *header =
      first_under(cx, home, pool_format(cx, "{include,include/*-linux-gnu}/%s", sought->header));
  const char *library =
      first_under(cx, home, pool_format(cx, "{lib64,lib,lib/*-linux-gnu}/%s", sought->library));
  return header && library ? (CudaPackage){header, library} : (CudaPackage){0};
}

static CudaPackage find(Context *cx, const Sought *sought) {
  const char *given = environment(sought->variable);
  CudaPackage package = look_in(cx, given ? path_resolve(cx, given) : NULL, sought);
  if (given && !package.header)
    fail(cx, "%s is %s, which lacks include/%s or lib/%s", sought->variable, given, sought->header,
         sought->library);
  const Words homes = given ? (Words){0} : usual_homes(cx, sought);
  for (int i = 0; !package.header && i < homes.count; i++)
    package = look_in(cx, homes.items[i], sought);
  return package;
}

CudaPackage cuda_find_cudnn(Context *cx) {
  return find(cx, &(Sought){"CUDNN_HOME", "cudnn.h", "libcudnn.so.9", "cudnn"});
}

// From CUDA 13 on, pip keeps the toolkit's libraries together in one folder.
CudaPackage cuda_find_cublas(Context *cx) {
  return find(cx, &(Sought){"CUBLAS_HOME", "cublasLt.h", "libcublasLt.so.[0-9][0-9]",
                            "{cu[0-9][0-9],cublas}"});
}

CudaPackage cuda_find_nccl(Context *cx) {
  return find(cx, &(Sought){"NCCL_HOME", "nccl.h", "libnccl.so.2", "nccl"});
}

// Debian keeps its header in a folder of its own.
CudaPackage find_mpi(Context *cx) {
  const char *given = environment("MPI_HOME");
  const char *home = given ? path_resolve(cx, given) : prefix_of(cx, program_find(cx, "mpicc"));
  return look_in(cx, home, &(Sought){.header = "{,mpi/}mpi.h", .library = "libmpi.so"});
}
