// Builds one model in several ways, and finds by measurement which is faster.
#pragma once

#include "driver/options.h"
#include "passes/search/tuning.h"

// The seats of the two executables that exist at a time.
typedef enum { HOLDER, CHALLENGER, SEAT_COUNT } Seat;

typedef struct {
  const char *node;
  Primitive primitive;
  Words other_kernels; // that accept it too
} StepOutline;

typedef struct {
  Tuning tuning;
  int64_t arena_bytes;
  VECTOR(StepOutline) steps;
} Entry;

typedef struct {
  Context *cx;
  const Options *options;
  const char *folder;
  Entry entries[SEAT_COUNT];
  int64_t runs; // in one timing
} Bench;

// Builds the first holder, whose outputs all challengers must give. Fails if it cannot run.
Bench measure_open(Context *cx, const Options *options, Words arguments, const Tuning *untuned);
// Builds a challenger. Returns why it cannot take part, or NULL. A probe is only to be profiled, so
// it may pass `most_arena`, or have another tiling than it asks for.
const char *measure_enter(Bench *bench, const Tuning *tuning, int64_t most_arena, bool is_probe);

typedef struct {
  double ms[SEAT_COUNT];
  bool challenger_won; // and is now the holder
} Duel;

Duel measure_duel(Bench *bench);
// For each seat, a table from a node's name to a double: the milliseconds of its steps.
void measure_profile(const Bench *bench, Table out_times[SEAT_COUNT]);
// Has the holder time the first few engines that CUDA's libraries offer, and lists the quickest.
EngineChoices measure_engines(const Bench *bench);

// Whether so many paired timings show that the challenger is faster, and not just luckier.
enum { DUEL_ROUNDS = 9, DUEL_LOSSES_ALLOWED = 1 };
bool duel_is_won(const double *holder_ms, const double *challenger_ms, int rounds);
