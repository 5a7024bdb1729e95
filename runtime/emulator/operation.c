// Computes what cuDNN's operations are documented to.
//
// A convolution relates an image to its responses: responses = patches(image) * filterᵀ. Going
// backward is the same product another way round: patches(image) += responses * filter, or filter =
// responsesᵀ * patches(image). The products are the CPU back end's, on a band of patches at a time.
#include "runtime/emulator/operation.h"

#include <stdlib.h>

#include "runtime/abi/scalar.h"
#include "runtime/cpu/matmul.h"

enum { BAND_POSITIONS = 384 };

// Tap t of the patch at position p is first_tap[positions[p] + taps[t]], in the first group.
typedef struct {
  float *storage, *first_tap;
  int64_t *positions, *taps;
  AcEmuTensor inside; // the image without its padding
} PaddedImage;

static PaddedImage image_create(const AcEmuConvolution *c, const int64_t *image,
                                const int64_t *filter, const int64_t *responses) {
  int64_t dims[AC_EMU_RANK] = {image[0], [AC_EMU_CHANNEL] = image[AC_EMU_CHANNEL]};
  for (int s = 0, d = 1; s < AC_EMU_SPATIAL; s++, d++) {
    int64_t reach = (responses[d] - 1) * c->strides[s] + (filter[d] - 1) * c->dilations[s] + 1;
    dims[d] = reach > c->pads_before[s] + image[d] ? reach : c->pads_before[s] + image[d];
  }
  float *storage = ac_emu_allocate(ac_emu_count(AC_EMU_RANK, dims) * sizeof *storage);
  AcEmuTensor inside = ac_emu_tensor_dense(storage, AC_EMU_FLOAT, dims);

  int64_t positions[] = {inside.strides[0], 0, 0, 0}, taps[] = {0, 0, 0, 1};
  float *first_tap = storage;
  for (int s = 0, d = 1; s < AC_EMU_SPATIAL; s++, d++) {
    inside.dims[d] = image[d];
    inside.data = (float *)inside.data + c->pads_before[s] * inside.strides[d];
    positions[d] = c->strides[s] * inside.strides[d];
    taps[s] = c->dilations[s] * inside.strides[d];
    if (!c->flips_filter) continue;
    first_tap += (filter[d] - 1) * taps[s];
    taps[s] = -taps[s];
  }
  return (PaddedImage){storage, first_tap, ac_emu_offsets(AC_EMU_RANK - 1, responses, positions),
                       ac_emu_offsets(AC_EMU_RANK - 1, filter + 1, taps), inside};
}

// Some positions of one group.
typedef struct {
  int64_t count, taps, maps, response_stride;
  const int64_t *position_offsets, *tap_offsets;
  float *image, *responses, *patches, *weights;
} Band;

static void band_gather(const Band *b) {
  for (int64_t p = 0; p < b->count; p++)
    for (int64_t t = 0; t < b->taps; t++)
      b->patches[p * b->taps + t] = b->image[b->position_offsets[p] + b->tap_offsets[t]];
}

static void band_to_responses(const Band *b) {
  band_gather(b);
  AcMatmul product = {b->count,          b->taps,          b->maps, .c = {b->response_stride, 1},
                      .a = {b->taps, 1}, .b = {1, b->taps}};
  ac_matmul(&(AcRun){0}, &product, b->responses, b->patches, b->weights, NULL, NULL);
}

static void band_to_image(const Band *b) {
  AcMatmul product = {
      b->count,         b->maps, b->taps, .c = {b->taps, 1}, .a = {b->response_stride, 1},
      .b = {b->taps, 1}};
  ac_matmul(&(AcRun){0}, &product, b->patches, b->responses, b->weights, NULL, NULL);
  for (int64_t p = 0; p < b->count; p++)
    for (int64_t t = 0; t < b->taps; t++)
      b->image[b->position_offsets[p] + b->tap_offsets[t]] += b->patches[p * b->taps + t];
}

static void band_to_filter(const Band *b) {
  band_gather(b);
  AcMatmul product = {b->maps,
                      b->count,
                      b->taps,
                      .c = {b->taps, 1},
                      .a = {1, b->response_stride},
                      .b = {b->taps, 1},
                      .residual = {b->taps, 1}};
  ac_matmul(&(AcRun){0}, &product, b->weights, b->responses, b->patches, NULL, b->weights);
}

static void for_each_band(void (*multiply)(const Band *), const PaddedImage *image, float *weights,
                          const int64_t *filter, float *responses, int64_t positions) {
  int64_t channels = filter[AC_EMU_CHANNEL], groups = image->inside.dims[AC_EMU_CHANNEL] / channels;
  Band band = {.taps = ac_emu_count(AC_EMU_RANK - 1, filter + 1),
               .maps = filter[0] / groups,
               .response_stride = filter[0],
               .tap_offsets = image->taps};
  band.patches = ac_emu_allocate(ac_min(positions, BAND_POSITIONS) * band.taps * sizeof(float));
  for (int64_t first = 0; first < positions; first += BAND_POSITIONS)
    for (int64_t group = 0; group < groups; group++) {
      band.count = ac_min(positions - first, BAND_POSITIONS);
      band.position_offsets = image->positions + first;
      band.image = image->first_tap + group * channels;
      band.responses = responses + first * band.response_stride + group * band.maps;
      band.weights = weights + group * band.maps * band.taps;
      multiply(&band);
    }
  free(band.patches);
}

// Zeros for the operand that is to be computed.
static float *load_operand(const AcEmuConvolution *c, const AcEmuTensor *operand,
                           const AcEmuTensor *output) {
  if (operand != output) return ac_emu_tensor_load(operand, c->as_tf32);
  return ac_emu_allocate(ac_emu_count(AC_EMU_RANK, operand->dims) * sizeof(float));
}

void ac_emu_convolve(const AcEmuConvolution *c, const AcEmuTensor *first, const AcEmuTensor *second,
                     const AcEmuTensor *output) {
  static void (*const multiply[])(const Band *) = {[AC_EMU_TO_RESPONSES] = band_to_responses,
                                                   [AC_EMU_TO_IMAGE] = band_to_image,
                                                   [AC_EMU_TO_FILTER] = band_to_filter};
  const bool to_image = c->direction == AC_EMU_TO_IMAGE;
  const bool to_filter = c->direction == AC_EMU_TO_FILTER;
  const AcEmuTensor *pixels = to_image ? output : first, *filter = to_filter ? output : second;
  const AcEmuTensor *responses = to_image ? first : to_filter ? second : output;
  PaddedImage image = image_create(c, pixels->dims, filter->dims, responses->dims);
  float *weights = load_operand(c, filter, output), *values = load_operand(c, responses, output);
  float *unpadded = to_image ? NULL : ac_emu_tensor_load(pixels, c->as_tf32);
  if (unpadded) ac_emu_tensor_store(&image.inside, unpadded);
  for_each_band(multiply[c->direction], &image, weights, filter->dims, values,
                ac_emu_count(AC_EMU_RANK - 1, responses->dims));
  if (to_image) unpadded = ac_emu_tensor_load(&image.inside, false);
  float *results = to_image ? unpadded : to_filter ? weights : values;
  ac_emu_blend(results, c->alpha, c->beta, output);
  ac_emu_tensor_store(output, results);
  free(image.positions);
  free(image.taps);
  free(image.storage);
  free(unpadded);
  free(weights);
  free(values);
}

static float rectify(const AcEmuPointwise *p, float x) {
  if (x > p->upper_clip) return p->upper_clip;
  if (!(x < p->lower_clip)) return x;
  return p->lower_slope == 0 ? p->lower_clip : p->lower_clip + (x - p->lower_clip) * p->lower_slope;
}

// Returns false for a mode that is not emulated.
static bool apply(const AcEmuPointwise *p, float *xs, const float *bs, int64_t count) {
#define EACH(mode, formula)                                                                        \
  case CUDNN_POINTWISE_##mode:                                                                     \
    for (int64_t i = 0; i < count; i++) {                                                          \
      float x = xs[i];                                                                             \
      xs[i] = (formula);                                                                           \
    }                                                                                              \
    return true
  switch (p->mode) {
    EACH(IDENTITY, x);
    EACH(ADD, x + bs[i]);
    EACH(MUL, (x * bs[i]));
    EACH(RELU_FWD, rectify(p, x));
    EACH(TANH_FWD, ac_tanh_f32(x));
    EACH(SIGMOID_FWD, ac_sigmoid_f32(x));
    EACH(SWISH_FWD, (x * ac_sigmoid_f32(p->swish_beta * x)));
    EACH(GELU_FWD, ac_gelu_f32(x));
    EACH(GELU_APPROX_TANH_FWD, ac_gelu_tanh_f32(x));
  default: return false;
  }
#undef EACH
}

bool ac_emu_pointwise_is_known(cudnnPointwiseMode_t mode) {
  return apply(&(AcEmuPointwise){.mode = mode}, NULL, NULL, 0);
}

static float *load_broadcast(AcEmuTensor tensor, float scale, const AcEmuTensor *like) {
  for (int d = 0; d < AC_EMU_RANK; d++) {
    if (tensor.dims[d] == 1) tensor.strides[d] = 0;
    tensor.dims[d] = like->dims[d];
  }
  float *values = ac_emu_tensor_load(&tensor, false);
  ac_emu_blend(values, scale, 0, like);
  return values;
}

void ac_emu_pointwise(const AcEmuPointwise *p, const AcEmuTensor *x, const AcEmuTensor *b,
                      const AcEmuTensor *output) {
  float *xs = load_broadcast(*x, p->x_scale, output);
  float *bs = b ? load_broadcast(*b, p->b_scale, output) : NULL;
  apply(p, xs, bs ? bs : xs, ac_emu_count(AC_EMU_RANK, output->dims));
  ac_emu_tensor_store(output, xs);
  free(xs);
  free(bs);
}
