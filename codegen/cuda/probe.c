// cuDNN plans for a described card as for a real one, and the search is the executable's own.
#include "codegen/cuda/probe.h"

#ifdef HAS_CUDNN_HEADERS

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/cuda/installation.h"
#include "runtime/cuda/engines/cards.h"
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
  cudnnBackendDescriptor_t cards[AC_CARD_COUNT + 1];
  int card_count;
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

// ISO C has no cast from an object pointer to a function pointer.
static bool find_function(void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  memcpy(out_function, &address, sizeof address);
  return address != NULL;
}

// The library is never unloaded: it registers work for the process's exit.
static bool load(Context *cx, AcCudnn *cudnn) {
  const char *path = cuda_find_cudnn(cx).library;
  void *library = path ? dlopen(path, RTLD_LAZY) : NULL;
  return library && find_function(library, "cudnnBackendCreateDescriptor", &cudnn->create) &&
         find_function(library, "cudnnBackendDestroyDescriptor", &cudnn->destroy) &&
         find_function(library, "cudnnBackendSetAttribute", &cudnn->set) &&
         find_function(library, "cudnnBackendGetAttribute", &cudnn->get) &&
         find_function(library, "cudnnBackendFinalize", &cudnn->finalize);
}

static void release_probe(void *resource) {
  const CudnnProbe *probe = resource;
  for (int i = 0; i < probe->card_count; i++) probe->cudnn.destroy(probe->cards[i]);
  if (probe->memory) context_destroy(probe->memory);
}

// Adds nothing if cuDNN does not know such a card.
static void add_card(CudnnProbe *probe, cudnnBackendAttributeName_t name,
                     cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  const AcCudnn *cudnn = &probe->cudnn;
  cudnnBackendDescriptor_t card;
  if (cudnn->create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card) != CUDNN_STATUS_SUCCESS) return;
  if (cudnn->set(card, name, type, count, values) == CUDNN_STATUS_SUCCESS &&
      cudnn->finalize(card) == CUDNN_STATUS_SUCCESS)
    probe->cards[probe->card_count++] = card;
  else
    cudnn->destroy(card);
}

static void add_described_card(CudnnProbe *probe, AcCard card) {
  const AcCardProfile profile = ac_card_profile(&card);
  add_card(probe, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
           (int64_t)strlen(profile.text), profile.text);
}

// Code for sm_80 also runs on sm_86 and sm_89. The default has code for every card, and so for this
// machine's own, if it has one.
static void add_cards(CudnnProbe *probe, const char *arch) {
  const int named = arch ? (int)strtol(arch + strlen("sm_"), NULL, 10) : 0;
  if (arch)
    add_described_card(probe, ac_card_like(named));
  else
    add_card(probe, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 1, &(int32_t){0});
  for (const AcCard *card = ac_cards; card < ac_cards + AC_CARD_COUNT; card++)
    if (!arch || (card->arch > named && card->arch / 10 == named / 10))
      add_described_card(probe, *card);
}

CudnnProbe *cudnn_probe_open(Context *cx, const char *arch, bool allows_tf32) {
  CudnnProbe *probe = NEW(cx, CudnnProbe);
  probe->cx = cx;
  probe->cudnn.allows_tf32 = allows_tf32;
  if (!load(cx, &probe->cudnn)) return NULL;
  context_defer(cx, release_probe, probe);
  probe->memory = context_create();
  if (!probe->memory) fail(cx, "out of memory");
  overlook_leaks(true);
  add_cards(probe, arch);
  overlook_leaks(false);
  return probe;
}

static int64_t best_engine_workspace(CudnnProbe *probe, int card, const AcCudaConv *conv) {
  AcCudnnPlan plan;
  probe->cudnn.device = probe->cards[card];
  overlook_leaks(true);
  const bool found = ac_cudnn_plan(&probe->cudnn, conv, INT64_MAX, &(AcCudaCursor){0}, &plan);
  overlook_leaks(false);
  if (!found) return -1;
  ac_cudnn_plan_release(&probe->cudnn, &plan);
  return plan.workspace_size;
}

static void take_largest(int *out, const Extent *extents, int count) {
  for (int i = 0; i < count; i++) out[i] = (int)extent_largest(extents[i]);
}

static AcCudaTensor largest_tensor(const CudaTensor *tensor) {
  AcCudaTensor largest = {.alignment = tensor->alignment};
  take_largest(largest.extents, tensor->extents, AC_CUDA_AXES);
  take_largest(largest.strides, tensor->strides, AC_CUDA_AXES);
  return largest;
}

static AcCudaConv largest_conv(const CudaConv *conv) {
  const CudaProduct *p = &conv->product;
  AcCudaConv largest = {{p->type, largest_tensor(&p->a), largest_tensor(&p->b),
                         largest_tensor(&p->bias), largest_tensor(&p->residual),
                         largest_tensor(&p->y), p->in_place, p->activation},
                        .groups = conv->groups,
                        .transposed = conv->transposed,
                        .is_weight_gradient = conv->is_weight_gradient};
  take_largest(largest.window.size, conv->window.size, AC_CUDA_SPATIAL);
  take_largest(largest.window.stride, conv->window.stride, AC_CUDA_SPATIAL);
  take_largest(largest.window.dilation, conv->window.dilation, AC_CUDA_SPATIAL);
  take_largest(largest.window.pad_begin, conv->window.pad_begin, AC_CUDA_SPATIAL);
  take_largest(largest.window.pad_end, conv->window.pad_end, AC_CUDA_SPATIAL);
  return largest;
}

int64_t cudnn_probe_workspace(CudnnProbe *probe, const CudaConv *conv) {
  Fields question = {&(Emitter){probe->cx}, .text = text_new(probe->cx)};
  cuda_print_conv(&question, conv);
  const int64_t *known = table_get(&probe->answers, text_string(&question.text));
  if (known) return *known;
  Answer answer = {&probe->answers, text_string(&question.text), -1};
  const AcCudaConv largest = largest_conv(conv);
  for (int card = 0; card < probe->card_count; card++)
    answer.bytes = max_i64(answer.bytes, best_engine_workspace(probe, card, &largest));
  if (context_try(probe->memory, remember, &answer) != STATUS_OK) fail(probe->cx, "out of memory");
  return answer.bytes;
}

#else

CudnnProbe *cudnn_probe_open(Context *cx, const char *arch, bool allows_tf32) {
  (void)cx, (void)arch, (void)allows_tf32;
  return NULL;
}

int64_t cudnn_probe_workspace(CudnnProbe *probe, const CudaConv *conv) {
  (void)probe, (void)conv;
  return -1;
}

#endif
