// The demo model on a microcontroller: the weights stay in flash, and there is no heap.
// docs/embedding.md has the commands that build it.
#include "digits.h"

__asm__(".section .rodata.weights\n"
        ".balign 64\n"
        "weights: .incbin \"model.weights\"\n"
        ".previous");
extern const char weights[DIGITS_WEIGHTS_FILE_BYTES];

static _Alignas(DIGITS_ALIGNMENT) char arena[DIGITS_ARENA_BYTES];
static float probabilities[DIGITS_OUTPUT_1_ELEMENTS];
static digits_context context;

arenac_status recogniser_start(void) {
  arenac_options options = {.weights = weights,
                            .weights_bytes = sizeof weights,
                            .arena = arena,
                            .arena_bytes = sizeof arena};
  return digits_open(&context, &options);
}

arenac_status recogniser_read(const float *images, int64_t *out_digits) {
  return digits_run(&context, (const void *[]){images}, (void *[]){out_digits, probabilities});
}
