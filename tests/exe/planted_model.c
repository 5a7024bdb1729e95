// A model written by hand, y = 2 * (x + 1), whose steps misbehave as $PLANT asks. It shows that the
// executable's reports come from watching the run, and not from the tables.
#include "runtime/abi/model.h"
#include "runtime/abi/run.h"
#include "runtime/formats/weights_format.h"

#include <stdlib.h>

enum { COUNT = 16, BYTES = COUNT * sizeof(float), ARENA_BYTES = 4 * BYTES };

static const int64_t dims[] = {COUNT};
static const arenac_tensor x = {"x", ARENAC_FLOAT32, 1, dims, BYTES};
static const arenac_tensor y = {"y", ARENAC_FLOAT32, 1, dims, BYTES};
static const AcPort port = {.extent_output = AC_NONE};
static const AcBufferInfo buffers[] = {
    {"sum", AC_SPACE_ARENA, 0, BYTES, 0, 1},
    {"product", AC_SPACE_ARENA, BYTES, BYTES, 1, 2},
};
static const AcStepInfo steps[] = {{"add", "map"}, {"double", "map"}, {"copy", "map"}};

const AcModel ac_model = {
    .name = "planted",
    .arch = "generic",
    .threads = 1,
    .arena_bytes = ARENA_BYTES,
    .live_peak_bytes = (int64_t)2 * BYTES,
    .weight_checksum = 0xe73d70fc70595871u, // of no bytes
    .description = {.context_bytes = AC_HOST_BYTES + 2 * sizeof(void *),
                    .alignment = BYTES,
                    .weights_file_bytes = AC_WEIGHTS_START,
                    .input_count = 1,
                    .output_count = 1,
                    .inputs = &x,
                    .outputs = &y},
    .inputs = &port,
    .outputs = &port,
    .own_output_count = 1,
    .input_port_count = 1,
    .output_port_count = 1,
    .buffers = buffers,
    .buffer_count = 2,
    .steps = steps,
    .step_count = 3,
};

static bool planted(const char *fault) {
  const char *wanted = getenv("PLANT");
  return wanted && !strcmp(wanted, fault);
}

static void apply(float *out, const float *in, float scale, float shift) {
  for (int i = 0; i < (planted("half") ? COUNT / 2 : COUNT); i++) out[i] = in[i] * scale + shift;
}

void ac_model_prepare(AcRun *run) { (void)run; }

void ac_model_run(AcRun *run) {
  float *sum = AC_ARENA(float, 0), *product = AC_ARENA(float, BYTES);
  AC_STEP(0, apply(sum, AC_INPUT(float, 0, 0), 1, 1));
  if (planted("early")) product[0] = 1;
  AC_STEP(1, apply(product, sum, 2, 0));
  if (planted("beyond")) *AC_ARENA(float, (int64_t)3 * BYTES) = 1;
  if (planted("input")) *(float *)run->inputs[0] = 7;
  if (planted("allocation")) {
    void *volatile memory = malloc(1);
    free(memory);
  }
  AC_STEP(2, apply(AC_OUTPUT(float, 0, 0), planted("stale") ? sum : product, 1, 0));
  ac_reach(run, 3);
}
