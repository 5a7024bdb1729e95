// Asks cuDNN, with no card present, how much workspace a convolution's best engine takes. cuDNN
// plans for a described device as it does for a real one, and the search is the executable's own.
#include "codegen/cuda/kernels.h"

#ifdef CUDNN_FOLDER // the build found cuDNN's headers

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/engines/cudnn_graph.h"

// With no driver, the libraries that cuDNN tries to start leak as they fail.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
static void overlook_leaks(bool overlook) { (overlook ? __lsan_disable : __lsan_enable)(); }
#else
static void overlook_leaks(bool overlook) { (void)overlook; }
#endif

struct CudnnProbe {
  Context *cx;
  AcCudnn cudnn;
  // By the convolution's description, since a question takes milliseconds. They have a pool of
  // their own, because the planner rewinds the compiler's after each plan that it tries.
  Context *memory;
  Table answers;
};

typedef struct {
  Table *answers;
  const char *question;
  int64_t bytes;
} Answer;

static void remember(Context *memory, void *argument) {
  const Answer *answer = argument;
  table_set(memory, answer->answers, pool_format(memory, "%s", answer->question),
            pool_copy(memory, &answer->bytes, 1, sizeof answer->bytes));
}

// The figures of an A100 or an H100, whichever is nearer, under the version that was asked for.
static const char *describe_card(Context *cx, const char *arch) {
  long version = arch ? strtol(arch + strlen("sm_"), NULL, 10) : 90;
  bool hopper = version >= 90;
  return pool_format(
      cx,
      "{\"deviceVer\":%ld,\"multiProcessorCount\":%d,\"maxSharedMemoryPerBlockOptin\":%d,"
      "\"l2CacheSize\":%d,\"smClockRateKHz\":%d,\"memClockRateKHz\":%d,"
      "\"totalGlobalMem\":85017624576,\"maxGridSize\":[2147483647,65535,65535],"
      "\"maxBlockSize\":[1024,1024,64],\"regsPerBlock\":65536,\"warpSize\":32,"
      "\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":1024,"
      "\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,\"maxThreadsPerBlock\":1024,"
      "\"maxThreadsPerSM\":2048,\"pciDeviceId\":0,\"isTccDriver\":0,\"supportCoopLaunch\":1,"
      "\"cudaDeviceId\":0,\"driverVer\":13000,\"deviceName\":\"planned\"}",
      version / 10 * 100 + version % 10 * 10, hopper ? 132 : 108, hopper ? 232448 : 166912,
      (hopper ? 50 : 40) << 20, hopper ? 1980000 : 1410000, hopper ? 2619000 : 1593000);
}

// ISO C has no cast from an object pointer to a function pointer.
static bool find_function(void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  memcpy(out_function, &address, sizeof address);
  return address != NULL;
}

// The library is never unloaded: it registers work for the process's exit.
static bool load(AcCudnn *cudnn) {
  void *library = dlopen("libcudnn.so.9", RTLD_LAZY);
  if (!library) library = dlopen(CUDNN_FOLDER "/libcudnn.so.9", RTLD_LAZY);
  return library && find_function(library, "cudnnBackendCreateDescriptor", &cudnn->create) &&
         find_function(library, "cudnnBackendDestroyDescriptor", &cudnn->destroy) &&
         find_function(library, "cudnnBackendSetAttribute", &cudnn->set) &&
         find_function(library, "cudnnBackendGetAttribute", &cudnn->get) &&
         find_function(library, "cudnnBackendFinalize", &cudnn->finalize);
}

static void release_probe(void *resource) {
  const CudnnProbe *probe = resource;
  probe->cudnn.destroy(probe->cudnn.device);
  if (probe->memory) context_destroy(probe->memory);
}

CudnnProbe *cudnn_probe_open(Context *cx, const char *arch, bool allows_tf32) {
  CudnnProbe *probe = NEW(cx, CudnnProbe);
  AcCudnn *cudnn = &probe->cudnn;
  probe->cx = cx;
  cudnn->allows_tf32 = allows_tf32;
  if (!load(cudnn) ||
      cudnn->create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &cudnn->device) != CUDNN_STATUS_SUCCESS)
    return NULL;
  context_defer(cx, release_probe, probe);
  probe->memory = context_create();
  if (!probe->memory) fail(cx, "out of memory");
  const char *card = describe_card(cx, arch);
  bool described = cudnn->set(cudnn->device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                              CUDNN_TYPE_CHAR, (int64_t)strlen(card), card) == CUDNN_STATUS_SUCCESS;
  return described && cudnn->finalize(cudnn->device) == CUDNN_STATUS_SUCCESS ? probe : NULL;
}

int64_t cudnn_probe_workspace(CudnnProbe *probe, const AcCudaConv *conv) {
  Fields question = {.text = text_new(probe->cx)};
  cuda_print_conv(&question, conv);
  const int64_t *known = table_get(&probe->answers, text_string(&question.text));
  if (known) return *known;
  Answer answer = {&probe->answers, text_string(&question.text), -1};
  AcCudnnPlan plan;
  overlook_leaks(true);
  if (ac_cudnn_plan(&probe->cudnn, conv, INT64_MAX, &(AcCudaCursor){0}, &plan))
    answer.bytes = plan.workspace_size;
  overlook_leaks(false);
  ac_cudnn_plan_release(&probe->cudnn, &plan);
  if (context_try(probe->memory, remember, &answer) != STATUS_OK) fail(probe->cx, "out of memory");
  return answer.bytes;
}

#else

CudnnProbe *cudnn_probe_open(Context *cx, const char *arch, bool allows_tf32) {
  (void)cx, (void)arch, (void)allows_tf32;
  return NULL;
}

int64_t cudnn_probe_workspace(CudnnProbe *probe, const AcCudaConv *conv) {
  (void)probe, (void)conv;
  return -1;
}

#endif
