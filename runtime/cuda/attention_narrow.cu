// Attention whose keys and values are narrower than its queries. See attention.cuh.
#include "runtime/cuda/attention_floats.cuh"

namespace arenac {
namespace {

bool attend_to_narrow(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  if (attention.narrow_type == ARENAC_FLOAT16)
    attend_in_floats<float, Half>(run, attention, operands);
  else if (attention.type == ARENAC_FLOAT16)
    attend_in_floats<Half, int8_t>(run, attention, operands);
  else
    attend_in_floats<float, int8_t>(run, attention, operands);
  return true;
}

} // namespace
} // namespace arenac

void ac_cuda_attention_narrow(AcRun *run, const AcCudaAttention *attention, const void *q,
                              const void *k, const void *v, const void *mask, const float *k_scale,
                              const float *v_scale, void *y, void *workspace) {
  arenac::run_attention(run, *attention,
                        {q, k, v, mask, y, static_cast<float *>(workspace), k_scale, v_scale},
                        arenac::attend_to_narrow);
}
