// Builds one model in several ways, and finds by measurement which is faster.
#pragma once

#include "driver/options.h"
#include "passes/search/workshop.h"

// The seats of the executables that exist at a time. The first two meet in duels.
typedef enum { HOLDER, CHALLENGER, UNTUNED, SEAT_COUNT } Seat;
enum { DUELLISTS = 2 };

typedef struct {
  const char *node;
  Primitive primitive;
  const char *kernel;  // NULL for a step that has none
  Words other_kernels; // that accept it too
  double best_ms;      // once it has been profiled
} StepOutline;

typedef struct {
  Tuning tuning;
  const char *program;
  int64_t arena_bytes;
  VECTOR(StepOutline) steps;
} Entry;

typedef struct {
  Context *cx;
  const Options *options;
  const char *folder;
  Entry entries[SEAT_COUNT];
  int64_t runs;      // in one timing
  double untuned_ms; // the least of all its timings
} Bench;

// Builds the untuned plan, which is the first holder, and whose outputs all challengers must give.
// Fails if it cannot run.
Bench measure_open(Context *cx, const Options *options, Words arguments, const Tuning *untuned);
// Builds a challenger. Returns why it cannot take part, or NULL. A probe is only to be profiled, so
// it may pass the limits.
const char *measure_enter(Bench *bench, const Tuning *tuning, int64_t most_arena, bool is_probe);

typedef struct {
  double ms[DUELLISTS];
  bool challenger_won; // and is now the holder
} Duel;

Duel measure_duel(Bench *bench);
// In turns with the untuned plan, so that samples of different times can be compared.
Sample measure_profile(Bench *bench, Seat seat);
// Has the holder time the first few engines that CUDA's libraries offer, and lists the quickest.
EngineChoices measure_engines(const Bench *bench);

// Whether so many paired timings show that the challenger is faster, and not just luckier.
enum { DUEL_ROUNDS = 9, DUEL_LOSSES_ALLOWED = 1 };
bool duel_is_won(const double *holder_ms, const double *challenger_ms, int rounds);
