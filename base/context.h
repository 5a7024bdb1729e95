// The state that one compilation shares: its memory, its way out on an error, and its log.
//
// Everything is allocated from the context's pool and freed with it. That makes it safe for fail()
// to unwind with longjmp, so the compiler's functions return their results and no status.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define PRINTF_LIKE(format_at, arguments_at)                                                       \
  __attribute__((format(printf, format_at, arguments_at)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// The values are the process's exit statuses.
typedef enum { STATUS_OK, STATUS_BAD_INPUT, STATUS_BAD_USAGE, STATUS_LIMIT_MISSED } Status;

typedef struct Pool Pool;

// How whoever asked for a compilation follows it and stops it. Either function may be NULL.
typedef struct {
  // `task` is NULL when there is nothing to show, as before anything is written to the log. `total`
  // is 0 where it is not known.
  void (*show_progress)(void *state, const char *task, int done, int total);
  bool (*wants_to_stop)(void *state);
  void *state;
} Caller;

typedef struct {
  Pool *pool;
  jmp_buf *handler;
  Status status;
  char message[4096];   // the last failure, as "file: place: cause"
  const char *file;     // what a failure is blamed on; either may be NULL
  const char *place;    // for example "node 'conv1' (Conv)"
  FILE *log;            // NULL for silence
  int verbosity;        // 1 for -v, 2 for -vv
  const char *disabled; // the comma-separated names of --disable, or NULL
  Caller caller;
  int plans_tried; // by all its searches so far
} Context;

Context *context_create(void); // NULL when out of memory
void context_destroy(Context *cx);

// Runs `work` and returns how it ended; after a failure, cx->message holds the cause. Calls nest.
Status context_try(Context *cx, void (*work)(Context *, void *), void *argument);
// The same in a silent context of its own, whose memory and files are gone on return.
Status context_try_apart(Context *cx, void (*work)(Context *, void *), void *argument);
// Fails again with the last failure's message, unless `status` is STATUS_OK.
void context_require(Context *cx, Status status);
// Calls `release(resource)` when the context is destroyed, latest first.
void context_defer(Context *cx, void (*release)(void *), void *resource);
bool context_enabled(const Context *cx, const char *name);
void context_show_progress(const Context *cx, const char *task, int done, int total);
FILE *context_log(const Context *cx);    // once progress is out of the way
void context_stop_if_asked(Context *cx); // by failing

_Noreturn void fail(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3); // STATUS_BAD_INPUT
_Noreturn void fail_with(Context *cx, Status status, const char *format, ...) PRINTF_LIKE(3, 4);
// Tells the user of something decided on their behalf, whatever the verbosity.
void note(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3);

// Zeroed memory, aligned for any type, that lives as long as the context.
void *pool_alloc(Context *cx, int64_t count, size_t size);
void *pool_copy(Context *cx, const void *items, int64_t count, size_t size);
// Hands a large allocation back early. Small ones stay until the context goes.
void pool_release(Context *cx, void *items, int64_t count, size_t size);
char *pool_format(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3);
char *pool_vformat(Context *cx, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
// Rewinding frees all that was allocated since the mark, so nothing older may have grown meanwhile.
typedef struct {
  int64_t serial;
  char *cursor, *end;
} PoolMark;
PoolMark pool_mark(Context *cx);
void pool_rewind(Context *cx, PoolMark mark);
// Zeroed memory that no rewinding frees, for tables that grow while marks come and go.
void *pool_alloc_lasting(Context *cx, int64_t count, size_t size);
#define NEW(cx, Type) ((Type *)pool_alloc(cx, 1, sizeof(Type)))
#define NEW_ARRAY(cx, Type, count) ((Type *)pool_alloc(cx, count, sizeof(Type)))

// A growable array in the pool. The zero value is empty.
#define VECTOR(Type)                                                                               \
  struct {                                                                                         \
    Type *items;                                                                                   \
    int count, capacity;                                                                           \
  }
#define PUSH(cx, vector, ...)                                                                      \
  do {                                                                                             \
    (vector)->items = vector_reserve(cx, (vector)->items, (vector)->count, &(vector)->capacity,    \
                                     sizeof *(vector)->items);                                     \
    (vector)->items[(vector)->count] = __VA_ARGS__;                                                \
    (vector)->count++;                                                                             \
  } while (0)
void *vector_reserve(Context *cx, void *items, int count, int *capacity, size_t size);

// Size arithmetic that fails instead of wrapping.
int64_t checked_add(Context *cx, int64_t a, int64_t b);
int64_t checked_mul(Context *cx, int64_t a, int64_t b);

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t round_up(int64_t a, int64_t unit) { return ceil_div(a, unit) * unit; }
