// A program that knows only the released declarations, and learns the sizes as it runs. It prints
// the digits of the images on standard input.
#include "released.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef WITH_NEW_HEADER
#include "digits.h"
#else
typedef struct digits_context digits_context;
arenac_status digits_open(digits_context *context, const arenac_options *options);
arenac_status digits_run(digits_context *context, const void *const *inputs, void *const *outputs);
arenac_status digits_reset(digits_context *context);
void digits_close(digits_context *context);
const char *digits_error(const digits_context *context);
const arenac_description *digits_describe(void);
#endif

int main(void) {
  const arenac_description *d = digits_describe();
  digits_context *context = malloc(d->context_bytes);
  arenac_options options = {.weights_path = "digits.weights"};
  if (posix_memalign(&options.arena, d->alignment, d->arena_bytes) ||
      posix_memalign(&options.resident, d->alignment, d->resident_bytes))
    abort();
  void *images = malloc(d->inputs[0].bytes);
  void *outputs[] = {malloc(d->outputs[0].bytes), malloc(d->outputs[1].bytes)};
  if (d->outputs[0].type != ARENAC_INT64 || !fread(images, d->inputs[0].bytes, 1, stdin)) abort();

  if (digits_open(context, &options) || digits_reset(context) ||
      digits_run(context, (const void *[]){images}, outputs))
    puts(digits_error(context));
  else
    for (int64_t i = 0; i < d->outputs[0].shape[0]; i++)
      printf("%d", (int)((int64_t *)outputs[0])[i]);
  digits_close(context);
  void *const all[] = {context, options.arena, options.resident, images, outputs[0], outputs[1]};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++) free(all[i]);
}
