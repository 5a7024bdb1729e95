// The pool is a list of blocks from calloc. Small allocations are carved from the newest chunk, and
// large ones get a block of their own so that they can be released early.
#include "base/context.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 16 };

// A sanitizer sees overruns only at the ends of blocks, so under one everything is a block.
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
enum { LARGE_BYTES = 1 };
#else
enum { LARGE_BYTES = CHUNK_BYTES / 8 };
#endif

typedef struct Block {
  struct Block *older, *newer;
  int64_t serial;
  alignas(max_align_t) char bytes[];
} Block;

typedef struct Deferred {
  void (*release)(void *);
  void *resource;
  struct Deferred *next;
} Deferred;

struct Pool {
  Block *newest, *lasting;
  int64_t serial;
  char *cursor, *end;
  Deferred *deferred;
};

Context *context_create(void) {
  Context *cx = calloc(1, sizeof *cx);
  Pool *pool = calloc(1, sizeof *pool);
  if (!cx || !pool) {
    free(cx);
    free(pool);
    return NULL;
  }
  cx->pool = pool;
  return cx;
}

void context_destroy(Context *cx) {
  if (!cx) return;
  for (Deferred *d = cx->pool->deferred; d; d = d->next) d->release(d->resource);
  pool_rewind(cx, (PoolMark){0});
  cx->pool->newest = cx->pool->lasting;
  pool_rewind(cx, (PoolMark){0});
  free(cx->pool);
  free(cx);
}

Status context_try(Context *cx, void (*work)(Context *, void *), void *argument) {
  jmp_buf handler;
  jmp_buf *const outer = cx->handler;
  cx->handler = &handler;
  if (setjmp(handler) == 0) {
    work(cx, argument);
    cx->status = STATUS_OK;
  }
  cx->handler = outer;
  return cx->status;
}

Status context_try_apart(Context *cx, void (*work)(Context *, void *), void *argument) {
  Context *apart = context_create();
  if (!apart) fail(cx, "out of memory");
  apart->disabled = cx->disabled;
  apart->caller = (Caller){.wants_to_stop = cx->caller.wants_to_stop, .state = cx->caller.state};
  const Status status = context_try(apart, work, argument);
  if (status != STATUS_OK) memcpy(cx->message, apart->message, sizeof cx->message);
  context_destroy(apart);
  return status;
}

void context_defer(Context *cx, void (*release)(void *), void *resource) {
  Deferred *deferred = NEW(cx, Deferred);
  *deferred = (Deferred){release, resource, cx->pool->deferred};
  cx->pool->deferred = deferred;
}

bool context_enabled(const Context *cx, const char *name) {
  const size_t length = strlen(name);
  for (const char *item = cx->disabled; item && *item;) {
    const size_t item_length = strcspn(item, ",");
    if (item_length == length && memcmp(item, name, length) == 0) return false;
    item += item_length + (item[item_length] == ',');
  }
  return true;
}

void context_show_progress(const Context *cx, const char *task, int done, int total) {
  if (cx->caller.show_progress) cx->caller.show_progress(cx->caller.state, task, done, total);
}

FILE *context_log(const Context *cx) {
  context_show_progress(cx, NULL, 0, 0);
  return cx->log;
}

void context_stop_if_asked(Context *cx) {
  if (cx->caller.wants_to_stop && cx->caller.wants_to_stop(cx->caller.state))
    fail(cx, "interrupted");
}

// The arguments may point into the last message, so the new one is put together aside.
static void PRINTF_LIKE(2, 0) set_message(Context *cx, const char *format, va_list arguments) {
  char cause[sizeof cx->message * 3 / 4];
  vsnprintf(cause, sizeof cause, format, arguments);
  snprintf(cx->message, sizeof cx->message, "%.500s%s%.500s%s%s", cx->file ? cx->file : "",
           cx->file ? ": " : "", cx->place ? cx->place : "", cx->place ? ": " : "", cause);
}

static _Noreturn void unwind(Context *cx, Status status) {
  cx->status = status;
  if (cx->handler) longjmp(*cx->handler, 1);
  fprintf(stderr, "failure outside context_try: %s\n", cx->message);
  abort();
}

void fail(Context *cx, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_message(cx, format, arguments);
  va_end(arguments);
  unwind(cx, STATUS_BAD_INPUT);
}

void fail_with(Context *cx, Status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_message(cx, format, arguments);
  va_end(arguments);
  unwind(cx, status);
}

void context_require(Context *cx, Status status) {
  if (status != STATUS_OK) unwind(cx, status);
}

void note(Context *cx, const char *format, ...) {
  if (!cx->log) return;
  va_list arguments;
  va_start(arguments, format);
  fputs("note: ", context_log(cx));
  vfprintf(cx->log, format, arguments);
  fputc('\n', cx->log);
  va_end(arguments);
}

static char *block_new(Context *cx, Block **newest, int64_t size) {
  Block *block = calloc(1, sizeof *block + (size_t)size);
  if (!block) fail(cx, "out of memory: %lld more bytes are needed", (long long)size);
  block->serial = ++cx->pool->serial;
  block->older = *newest;
  if (*newest) (*newest)->newer = block;
  *newest = block;
  return block->bytes;
}

void *pool_alloc(Context *cx, int64_t count, size_t size) {
  if (count < 0) fail(cx, "a size of %lld is negative", (long long)count);
  const int64_t bytes = max_i64(checked_mul(cx, count, (int64_t)size), 1);
  Pool *pool = cx->pool;
  if (bytes >= LARGE_BYTES) return block_new(cx, &pool->newest, bytes);

  const int64_t rounded = round_up(bytes, alignof(max_align_t));
  if (!pool->cursor || pool->end - pool->cursor < rounded) {
    pool->cursor = block_new(cx, &pool->newest, CHUNK_BYTES);
    pool->end = pool->cursor + CHUNK_BYTES;
  }
  pool->cursor += rounded;
  return memset(pool->cursor - rounded, 0, (size_t)bytes); // a rewound chunk is not clean
}

void *pool_alloc_lasting(Context *cx, int64_t count, size_t size) {
  return block_new(cx, &cx->pool->lasting, checked_mul(cx, count, (int64_t)size));
}

void *pool_copy(Context *cx, const void *items, int64_t count, size_t size) {
  void *copy = pool_alloc(cx, count, size);
  return count ? memcpy(copy, items, (size_t)count * size) : copy;
}

void pool_release(Context *cx, void *items, int64_t count, size_t size) {
  if (!items || count * (int64_t)size < LARGE_BYTES) return;
  Block *block = (Block *)((char *)items - offsetof(Block, bytes));
  if (block->older) block->older->newer = block->newer;
  *(block->newer ? &block->newer->older : &cx->pool->newest) = block->older;
  free(block);
}

PoolMark pool_mark(Context *cx) {
  return (PoolMark){cx->pool->serial, cx->pool->cursor, cx->pool->end};
}

void pool_rewind(Context *cx, PoolMark mark) {
  Pool *pool = cx->pool;
  while (pool->newest && pool->newest->serial > mark.serial) {
    Block *older = pool->newest->older;
    free(pool->newest);
    pool->newest = older;
  }
  if (pool->newest) pool->newest->newer = NULL;
  pool->cursor = mark.cursor;
  pool->end = mark.end;
}

char *pool_vformat(Context *cx, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  const int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  char *text = pool_alloc(cx, (int64_t)length + 1, 1);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  return text;
}

char *pool_format(Context *cx, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = pool_vformat(cx, format, arguments);
  va_end(arguments);
  return text;
}

// The old items stay valid: vectors are passed by value, and may borrow a caller's array.
void *vector_reserve(Context *cx, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (count > INT32_MAX / 2) fail(cx, "a list has grown past %d items", count);
  *capacity = count < 2 ? count + 1 : 2 * count;
  void *grown = pool_alloc(cx, *capacity, size);
  return count ? memcpy(grown, items, (size_t)count * size) : grown;
}

int64_t checked_add(Context *cx, int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum))
    fail(cx, "a size overflows: %lld + %lld", (long long)a, (long long)b);
  return sum;
}

int64_t checked_mul(Context *cx, int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product))
    fail(cx, "a size overflows: %lld x %lld", (long long)a, (long long)b);
  return product;
}
