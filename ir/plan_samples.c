#include "ir/plan_samples.h"

#include "ir/varying.h"

enum { SAMPLES = 32, ATTEMPTS = 24 };

// 0 if it holds, and else by how much the left side is larger.
static int64_t shortfall(const Requirement *requirement, const int64_t *sizes) {
  const int64_t excess =
      extent_number(extent_sub(extent_at(requirement->left, (RunSizes){sizes}),
                               extent_at(requirement->right, (RunSizes){sizes})));
  return requirement->equal ? excess : max_i64(excess, 0);
}

static int64_t first_shortfall(Requirements requirements, const int64_t *sizes) {
  int64_t found = 0;
  for (int i = 0; i < requirements.count && !found; i++)
    found = shortfall(&requirements.items[i], sizes);
  return found;
}

Samples samples_meeting(Context *cx, Samples samples, Requirements requirements) {
  Samples kept = {0};
  for (int i = 0; i < samples.count; i++)
    if (!first_shortfall(requirements, samples.items[i])) PUSH(cx, &kept, samples.items[i]);
  return kept;
}

// Files each requirement under the newest symbol that it mentions.
static void file_requirements(Context *cx, const Region *region, Requirements *by_symbol) {
  for (int i = 0; i < region->requirements.count; i++) {
    const SymbolList symbols = requirement_symbols(cx, &region->requirements.items[i]);
    int64_t newest = 0;
    for (int k = 0; k < symbols.count; k++) newest = max_i64(newest, symbols.items[k]->index);
    PUSH(cx, &by_symbol[newest], region->requirements.items[i]);
  }
  FOR_EACH_NODE (node, region)
    for (int i = 0; i < 2 && node->regions[i]; i++)
      file_requirements(cx, node->regions[i], by_symbol);
}

static int64_t draw_below(uint64_t *state, int64_t limit) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)((*state >> 16) % (uint64_t)limit);
}

typedef struct {
  int64_t least, largest;
} Span;

static int64_t clamped(Span span, int64_t size) {
  return max_i64(min_i64(size, span.largest), span.least);
}

static int64_t draw_size(uint64_t *state, Span span) {
  const int64_t any = span.least + draw_below(state, span.largest - span.least + 1);
  switch (draw_below(state, 8)) {
  case 0: return span.least;
  case 1: return span.largest;
  case 2: return clamped(span, span.least + 1 + draw_below(state, 3));
  case 3: return clamped(span, span.largest - 1 - draw_below(state, 3));
  case 4: return clamped(span, round_up(any, (int64_t)2 << draw_below(state, 6)));
  default: return any;
  }
}

// Most requirements change by one as their symbol does, so a step of the shortfall meets them.
static void steer(uint64_t *state, Requirements requirements, Span span, int64_t *sizes,
                  int index) {
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    const int64_t step = first_shortfall(requirements, sizes), size = sizes[index];
    if (!step) return;
    for (int sign = -1; sign <= 1; sign += 2) {
      sizes[index] = clamped(span, size + sign * step);
      if (!first_shortfall(requirements, sizes)) return;
    }
    sizes[index] = draw_size(state, span);
  }
}

Samples samples_draw(Graph *graph) {
  Context *cx = graph->cx;
  const SymbolList symbols = symbols_list(graph->symbols);
  Requirements *by_symbol = NEW_ARRAY(cx, Requirements, symbols.count + 1);
  file_requirements(cx, graph->body, by_symbol);
  uint64_t state = 0;
  Samples samples = {0};
  for (int sample = 0; sample < (symbols.count ? SAMPLES : 1); sample++) {
    int64_t *sizes = NEW_ARRAY(cx, int64_t, symbols.count);
    for (int i = 0; i < symbols.count; i++) {
      const Symbol *symbol = symbols.items[i];
      const Span span = {symbol->least,
                         max_i64(extent_at(symbol->ceiling, (RunSizes){sizes}), symbol->least)};
      sizes[i] = sample < 2 ? span.least : sample < 4 ? span.largest : draw_size(&state, span);
      if (sample % 2) steer(&state, by_symbol[i], span, sizes, i);
    }
    PUSH(cx, &samples, sizes);
  }
  return samples;
}
