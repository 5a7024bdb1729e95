// The defaults of a compilation's options, their checks, and the names that follow from them.
#include "driver/options.h"

#include "base/files.h"

#include <string.h>
#include <strings.h>

const char *const cuda_library_names[CUDA_LIBRARY_COUNT + 1] = {"cudnn", "cublas"};

Options options_default(void) {
  return (Options){
      .target.threads = 1,
      .allowances = {[CUDA_LIBRARY_CUDNN] = 256 << 20, [CUDA_LIBRARY_CUBLAS] = 192 << 20},
  };
}

static void check_training(Context *cx, const Options *options) {
  const TrainingOptions *training = &options->pipeline.training;
  if (!training->loss && options->training_flag)
    fail_with(cx, STATUS_BAD_USAGE, "%s needs --train", options->training_flag);
  if (!training->loss) return;
  if (options->target.precision == PRECISION_FP16 || options->narrows_io)
    fail_with(cx, STATUS_BAD_USAGE,
              "--train does not go with fp16, in which small gradients and updates would vanish; "
              "on CUDA, --precision tf32 speeds up the products");
  if (training->parallel &&
      (training->parallel == PARALLEL_NCCL) != (options->target.device == DEVICE_CUDA))
    fail_with(cx, STATUS_BAD_USAGE, "--parallel takes mpi on the CPU, and nccl with --target cuda");
  if (training->optimizer == OPTIMIZER_ADAMW && training->momentum.is_given)
    fail_with(cx, STATUS_BAD_USAGE, "--momentum needs --optimizer sgd; adamw takes --betas");
  if (training->optimizer == OPTIMIZER_SGD &&
      (training->betas[0].is_given || training->epsilon.is_given))
    fail_with(cx, STATUS_BAD_USAGE, "--betas and --epsilon need --optimizer adamw");
}

void options_check(Context *cx, const Options *options) {
  const bool is_cuda = options->target.device == DEVICE_CUDA;
  if (options->emulate && !is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "--emulate needs --target cuda");
  if (options->target.precision != PRECISION_FP32 && !is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "a --precision other than fp32 needs --target cuda");
  if (options->target.threads > 1 && is_cuda)
    fail_with(cx, STATUS_BAD_USAGE, "--threads needs --target cpu");
  check_training(cx, options);
}

const char *options_model_stem(Context *cx, const Options *options) {
  const char *name = path_name(options->model);
  int length = (int)strlen(name), suffix = ends_with(name, ".onnx") ? (int)strlen(".onnx") : 0;
  return pool_format(cx, "%.*s", length > suffix ? length - suffix : length, name);
}

// The runtime's own symbols and the shared types start so.
static bool is_reserved(const char *name) {
  return !strcasecmp(name, "ac") || !strncasecmp(name, "ac_", strlen("ac_")) ||
         !strcasecmp(name, "arenac");
}

const char *options_library_name(Context *cx, const Options *options) {
  const char *name =
      identifier_from(cx, options->name ? options->name : options_model_stem(cx, options));
  if (!options->name) return is_reserved(name) ? pool_format(cx, "model_%s", name) : name;
  if (strcmp(name, options->name) != 0 || is_reserved(name))
    fail_with(cx, STATUS_BAD_USAGE,
              "--name takes a short C identifier other than arenac, ac and ac_*, as in "
              "wake_word, not '%s'",
              quote_for_terminal(cx, options->name));
  return name;
}

void options_protect_model(Context *cx, const Options *options, const char *path) {
  if (path && path_is_same(path, options->model))
    fail(cx, "%s is the model itself; name another file to write", path);
}
