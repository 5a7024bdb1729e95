#include "codegen/cuda/kernel_files.h"

#include "base/words.h"

#include <string.h>

// The first row that the path starts with decides. The products are in none, since the libraries'
// engines and the recurrent layers call them too.
bool cuda_needs_kernel_file(const Program *program, const char *path) {
  static const struct {
    const char *start, *functions[2];
  } rows[] = {
      {"runtime/cuda/attend_back.cu", {"ac_cuda_attend_back"}},
      {"runtime/cuda/attention_mma.cu", {"ac_cuda_attention_mma"}},
      {"runtime/cuda/attention_narrow.cu", {"ac_cuda_attention_narrow"}},
      {"runtime/cuda/attention", {"ac_cuda_attention"}},
      {"runtime/cuda/channel_sums.cu", {"ac_cuda_channel_sums", "ac_cuda_filter_gradient"}},
      {"runtime/cuda/conv.cu", {"ac_cuda_conv"}},
      {"runtime/cuda/load_rows.cu", {"ac_load_rows"}},
      {"runtime/cuda/narrow_codes.cu", {"ac_cuda_narrow_codes", "ac_cuda_narrow_cublas"}},
      {"runtime/cuda/narrow_cublas.cu", {"ac_cuda_narrow_cublas"}},
      {"runtime/cuda/narrow_depthwise.cu", {"ac_cuda_narrow_depthwise"}},
      {"runtime/cuda/narrow", {"ac_cuda_narrow_floats"}},
      {"runtime/cuda/norm_gradient.cu", {"ac_cuda_norm_gradient"}},
      {"runtime/cuda/recurrent", {"ac_cuda_recurrent"}},
      {"runtime/cuda/rows.cu", {"ac_cuda_softmax", "ac_cuda_normalize"}},
      {"runtime/cuda/spread.cu", {"ac_cuda_spread", "ac_cuda_unpool"}},
      {"runtime/cuda/unwind.cu", {"ac_cuda_unwind"}},
      {"runtime/cuda/weight_gradient.cu", {"ac_cuda_weight_gradient"}},
      {"runtime/cuda/window.cu", {"ac_cuda_pool", "ac_cuda_depthwise"}},
  };
  for (int i = 0; i < COUNT_OF(rows); i++) {
    if (!starts_with(path, rows[i].start)) continue;
    const char *const *names = rows[i].functions;
    return strstr(program->text, names[0]) || (names[1] && strstr(program->text, names[1]));
  }
  return true;
}
