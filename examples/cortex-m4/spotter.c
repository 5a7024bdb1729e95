// Runs a model on each input in a file, and says what that took. run.py builds and starts it.
#include "model.h"
#include "mps2.h"

_Static_assert(MODEL_INPUT_COUNT == 1 && MODEL_OUTPUT_COUNT == 1 && MODEL_STATE_COUNT == 0 &&
                   MODEL_DIMENSION_COUNT == 0,
               "this firmware takes a model of one input and one output, of fixed sizes");

__asm__(".section .rodata.weights\n"
        ".balign 64\n"
        "weights: .incbin \"model.weights\"\n"
        ".previous");
extern const char weights[MODEL_WEIGHTS_FILE_BYTES];

static _Alignas(MODEL_ALIGNMENT) char arena[MODEL_ARENA_BYTES ? MODEL_ARENA_BYTES : 1];
static struct {
  _Alignas(int64_t) char input[MODEL_INPUT_0_BYTES], output[MODEL_OUTPUT_0_BYTES];
} io;
static model_context context;

static void require(arenac_status status) {
  if (status != ARENAC_OK) board_fail(model_error(&context));
}

int main(void) {
  static const arenac_options options = {.weights = weights,
                                         .weights_bytes = sizeof weights,
                                         .arena = arena,
                                         .arena_bytes = sizeof arena};
  require(model_open(&context, &options));
  const int inputs = board_open("inputs", BOARD_READ), outputs = board_open("outputs", BOARD_WRITE);
  uint32_t ticks = 0;
  while (board_read(inputs, io.input, sizeof io.input)) {
    const uint32_t start = board_ticks();
    require(model_run(&context, (const void *[]){io.input}, (void *[]){io.output}));
    ticks = board_ticks() - start;
    board_write(outputs, io.output, sizeof io.output);
  }
  const uint32_t costs[] = {ticks, board_stack_bytes()};
  board_write(board_open("costs", BOARD_WRITE), costs, sizeof costs);
  return 0;
}
