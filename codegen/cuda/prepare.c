// The statements of ac_model_prepare, which open the libraries and choose the steps' engines.
#include "codegen/cuda/kernels.h"

static void prefer_engines(Emitter *e) {
  const EngineChoices engines = e->target->engines;
  if (!engines.count) return;
  text_line(&e->setup, "static const AcCudaPreference preferences[] = {");
  for (int i = 0; i < engines.count; i++)
    text_line(&e->setup, "{0x%016llx, \"%s\"},", (unsigned long long)engines.items[i].problem,
              engines.items[i].key);
  text_line(&e->setup, "{0, nullptr},");
  text_line(&e->setup, "};");
  text_line(&e->setup, "ac_cuda_prefer(run, preferences);");
}

static void open_library(Emitter *e, bool *is_open, const char *name) {
  if (*is_open) return;
  bool first = !e->program.uses_cudnn && !e->program.uses_cublas;
  if (first && e->target->precision == PRECISION_TF32)
    text_line(&e->setup, "ac_cuda_allow_tf32(run);");
  if (first) prefer_engines(e);
  text_line(&e->setup, "ac_%s_open(run);", name);
  *is_open = true;
}

// Most bands of a tiled loop are like the one in the middle.
static int64_t middle_trip(const Plan *plan, const Step *step) {
  while (step->loop_depth > 0 || step->kind != STEP_LOOP) step = plan->steps.items[step->index - 1];
  return extent_largest(step->node->as.loop.trips) / 2;
}

void cuda_prepare(Emitter *e, const Step *step, CudaLibrary library, const char *function,
                  const char *description, int64_t own_bytes) {
  const CudaDetails *details = cuda_details(e->target);
  if (library == LIBRARY_CUDNN && details->allows_cudnn)
    open_library(e, &e->program.uses_cudnn, "cudnn");
  else if (library == LIBRARY_CUBLAS && details->allows_cublas)
    open_library(e, &e->program.uses_cublas, "cublas");
  else
    return;
  const long long bytes = step_scratch_bytes(step);
  const bool varies = e->locals.length > 0; // the description is one of them
  if (varies) {
    text_line(&e->setup, "{");
    if (step->loop_depth > 0)
      text_line(&e->setup, "const int64_t trip0 = %lld;", (long long)middle_trip(e->plan, step));
    text_print(&e->setup, "%s", text_string(&e->locals));
    text_line(&e->setup, "ac_cuda_prepare_varying(run, %d, %lld, %lld);", step->index,
              bytes ? (long long)step_scratch_offset(step) + own_bytes : 0, bytes - own_bytes);
  }
  text_line(&e->setup, "%s(run, %d, &%s, %s, %lld);", function, step->index, description,
            emit_scratch(e, step), bytes);
  if (varies) text_line(&e->setup, "}");
}
