// Runs the library `join` as a C program would: static memory for the largest sizes, an empty input
// without an address, and then a size past its range.
#include "join.h"

#include <stdio.h>
#include <stdlib.h>

static int allocations;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size) { return allocations++, __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return allocations++, __real_calloc(count, size); }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

int main(void) {
  static join_context context;
  static float y[JOIN_OUTPUT_0_ELEMENTS], z[JOIN_OUTPUT_1_ELEMENTS];
  const float fresh[] = {1, 2}, mask[] = {10, 20};
  arenac_input inputs[] = {
      {NULL, 0, 1, {0}}, {fresh, sizeof fresh, 1, {2}}, {mask, sizeof mask, 1, {2}}};
  arenac_output outputs[] = {{.data = y, .bytes = sizeof y}, {.data = z, .bytes = sizeof z}};

  if (join_open(&context, &(arenac_options){.weights_path = "join.weights"})) return 1;
  const int before = allocations;
  if (join_run_shaped(&context, inputs, outputs) || allocations != before) return 1;
  printf("%s %d..%d, %s %d..%d\n", JOIN_DIMENSION_0_NAME, JOIN_DIMENSION_0_LEAST,
         JOIN_DIMENSION_0_LARGEST, JOIN_DIMENSION_1_NAME, JOIN_DIMENSION_1_LEAST,
         JOIN_DIMENSION_1_LARGEST);
  printf("y[%s]:", join_describe_shapes()->outputs[0][0].formula);
  for (int64_t i = 0; i < outputs[0].shape[0]; i++) printf(" %g", y[i]);

  inputs[1].shape[0] = JOIN_DIMENSION_1_LARGEST + 1;
  if (join_run_shaped(&context, inputs, outputs) != ARENAC_BAD_SHAPE) return 1;
  printf("\n%s\n", join_error(&context));
  join_close(&context);
}
