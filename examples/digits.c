// Reads ten handwritten digits with the demo model, in memory that is all static.
//
//   arenac compile models/digits/model.onnx --emit lib --name digits -o lib
//   cc examples/digits.c -Ilib lib/libdigits.a -lm -pthread -o digits
//   ./digits lib/digits.weights models/digits/samples/input_0.npy
#include "digits.h"

#include <stdbool.h>
#include <stdio.h>

static _Alignas(DIGITS_ALIGNMENT) char arena[DIGITS_ARENA_BYTES];
static _Alignas(DIGITS_ALIGNMENT) char resident[DIGITS_RESIDENT_BYTES];
static float images[DIGITS_INPUT_0_ELEMENTS];
static int64_t digits[DIGITS_OUTPUT_0_ELEMENTS];
static float probabilities[DIGITS_OUTPUT_1_ELEMENTS];

// A .npy file ends with its elements.
static bool read_images(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  bool done = !fseek(file, -(long)sizeof images, SEEK_END) && fread(images, sizeof images, 1, file);
  fclose(file);
  return done;
}

int main(int argc, char **argv) {
  if (argc != 3 || !read_images(argv[2])) {
    fprintf(stderr, "usage: %s digits.weights IMAGES.npy\n", argv[0]);
    return 2;
  }

  digits_context context;
  arenac_options options = {.weights_path = argv[1],
                            .arena = arena,
                            .arena_bytes = sizeof arena,
                            .resident = resident,
                            .resident_bytes = sizeof resident};
  const void *inputs[] = {images};
  void *outputs[] = {digits, probabilities};
  arenac_status status = digits_open(&context, &options);
  if (status == ARENAC_OK) status = digits_run(&context, inputs, outputs);
  if (status != ARENAC_OK) fprintf(stderr, "error: %s\n", digits_error(&context));
  digits_close(&context);

  for (int i = 0; status == ARENAC_OK && i < DIGITS_OUTPUT_0_ELEMENTS; i++)
    printf("%d (%.0f%%)\n", (int)digits[i], 100 * probabilities[10 * i + (int)digits[i]]);
  return status != ARENAC_OK;
}
