// Two threads that know only the released declarations contend for one arena, each with a library
// of its own: the static one, and a shared one that is loaded as ctypes would load it. Every run
// must be right or be refused.
#include "released.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d\n", __LINE__), exit(1)))
#define SHARED "./libdigits.so"

arenac_status digits_open(void *context, const arenac_options *options);
arenac_status digits_run(void *context, const void *const *inputs, void *const *outputs);
void digits_close(void *context);
const arenac_description *digits_describe(void);

enum { BUSY = 6, ENOUGH = 50 };

typedef struct {
  __typeof__(digits_open) *open;
  __typeof__(digits_run) *run;
  __typeof__(digits_close) *close;
  uint64_t context[256];
  float images[640], expected[100], probabilities[100];
  int64_t digits[10];
} Party;

static int answered, refused;

static arenac_status run(Party *party, float *out) {
  return party->run(party->context, (const void *[]){party->images},
                    (void *[]){party->digits, out});
}

static void *contend(void *argument) {
  Party *party = argument;
  while (__atomic_load_n(&answered, __ATOMIC_RELAXED) < ENOUGH ||
         __atomic_load_n(&refused, __ATOMIC_RELAXED) < ENOUGH) {
    arenac_status status = run(party, party->probabilities);
    for (int i = 0; i < 100 && status != BUSY; i++)
      CHECK(!status && party->probabilities[i] == party->expected[i]);
    __atomic_fetch_add(status ? &refused : &answered, 1, __ATOMIC_RELAXED);
    if (status) sched_yield();
  }
  return NULL;
}

int main(void) {
  const arenac_description *d = digits_describe();
  void *library = dlopen(SHARED, RTLD_NOW | RTLD_LOCAL), *arena;
  CHECK(library && !posix_memalign(&arena, d->alignment, d->alignment + d->arena_bytes));
  static Party parties[2] = {{.open = digits_open, .run = digits_run, .close = digits_close}};
  *(void **)&parties[1].open = dlsym(library, "digits_open");
  *(void **)&parties[1].run = dlsym(library, "digits_run");
  *(void **)&parties[1].close = dlsym(library, "digits_close");
  for (int p = 0; p < 2; p++) {
    arenac_options options = {.weights_path = "digits.weights",
                              .arena = (char *)arena + p * d->alignment};
    for (int i = 0; i < 640; i++) parties[p].images[i] = (float)((i + p) % 7) / 7;
    CHECK(!parties[p].open(parties[p].context, &options) && !run(&parties[p], parties[p].expected));
  }
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, contend, &parties[1]));
  contend(&parties[0]);
  pthread_join(thread, NULL);

  // A program may load a new build in the place of an old one.
  parties[1].close(parties[1].context);
  CHECK(!dlclose(library) && !dlopen(SHARED, RTLD_NOW | RTLD_NOLOAD));
  CHECK(!run(&parties[0], parties[0].probabilities));
  parties[0].close(parties[0].context);
  free(arena);
}
