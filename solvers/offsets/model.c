// Checks the caller's buffers and turns them into a Model.
#include "solvers/offsets/model.h"

#include <limits.h>

static const char *gaps_fault(const PackBuffer *buffer) {
  if (buffer->gap_count < 0 || (buffer->gap_count > 0 && !buffer->gaps))
    return "its list of gaps is missing";
  int64_t time = buffer->lower;
  for (int i = 0; i < buffer->gap_count; i++) {
    const PackGap *gap = &buffer->gaps[i];
    if (gap->upper < gap->lower) return "a gap ends before it starts";
    if (gap->lower < buffer->lower || gap->upper > buffer->upper)
      return "a gap lies outside its lifetime";
    if (gap->lower < time) return "its gaps overlap or are out of order";
    if (gap->from < 0 || gap->to < gap->from || gap->to > buffer->size)
      return "a gap's window lies outside its bytes";
    time = gap->upper;
  }
  return NULL;
}

static const char *buffer_fault(const PackBuffer *buffer) {
  if (buffer->size < 0) return "its size is negative";
  if (buffer->alignment < 0) return "its alignment is negative";
  if (buffer->upper < buffer->lower) return "its lifetime ends before it starts";
  if (buffer->pinned && buffer->offset < 0) return "its offset is negative";
  if (buffer->pinned && buffer->alignment > 1 && buffer->offset % buffer->alignment)
    return "its offset is not a multiple of its alignment";
  return gaps_fault(buffer);
}

static bool take_room(int64_t *room, int64_t amount) {
  if (amount >= *room) return false;
  *room -= amount;
  return true;
}

// All buffers stacked above the highest pin stay below PACK_SKY, so no later sum can overflow.
const char *pack_validate(const PackBuffer *buffers, int count, int *out_culprit) {
  int64_t room = PACK_SKY / 2, highest_pin = 0, pieces = 0;
  *out_culprit = 0;
  if (count < 0 || (count > 0 && !buffers)) return "the list of buffers is missing";
  for (int i = 0; i < count; i++) {
    const PackBuffer *buffer = &buffers[i];
    *out_culprit = i;
    const char *fault = buffer_fault(buffer);
    if (fault) return fault;
    int64_t rise = buffer->pinned ? greater(0, buffer->offset - highest_pin) : 0;
    highest_pin += rise;
    if (!take_room(&room, buffer->size) || !take_room(&room, buffer->alignment) ||
        !take_room(&room, rise))
      return "it takes the sum of sizes, alignments and offsets past 2^60 bytes";
    pieces += 1 + 2 * (int64_t)buffer->gap_count;
    if (pieces > INT_MAX / 16) return "there are too many buffers and gaps";
  }
  return NULL;
}

// Pieces in bytes, with their starts at times[2 * i] and their ends at times[2 * i + 1].
typedef struct {
  Piece *pieces;
  int64_t *times;
  int count;
} Outline;

static void outline_add(Outline *outline, int buffer, PackGap held) {
  if (held.lower == held.upper || held.from == held.to) return;
  int64_t *times = &outline->times[2 * (size_t)outline->count];
  times[0] = held.lower, times[1] = held.upper;
  outline->pieces[outline->count++] = (Piece){.item = buffer, .bottom = held.from, .top = held.to};
}

static Outline outline_buffers(Job *job, const PackBuffer *buffers, int count) {
  int64_t most = count;
  for (int i = 0; i < count; i++) most += 2 * (int64_t)buffers[i].gap_count;
  Outline outline = {PACK_NEW(job, Piece, most), PACK_NEW(job, int64_t, 2 * most)};
  for (int i = 0; i < count; i++) {
    const PackBuffer *buffer = &buffers[i];
    int64_t time = buffer->lower;
    for (int g = 0; g < buffer->gap_count; g++) {
      outline_add(&outline, i, (PackGap){time, buffer->gaps[g].lower, 0, buffer->size});
      outline_add(&outline, i, buffer->gaps[g]);
      time = buffer->gaps[g].upper;
    }
    outline_add(&outline, i, (PackGap){time, buffer->upper, 0, buffer->size});
  }
  return outline;
}

// A section closes where an end follows a start: that is where the live set stops growing.
static int cut_sections(Job *job, Outline *outline) {
  Mark mark = job->top;
  int count = outline->count, *events = PACK_NEW(job, int, 2 * (int64_t)count);
  for (int i = 0; i < count; i++) events[i] = 2 * i + 1, events[count + i] = 2 * i;
  pack_sort(job, events, 2 * count, outline->times);
  int sections = 0;
  for (int i = 0; i < 2 * count; i++) {
    Piece *piece = &outline->pieces[events[i] / 2];
    if (events[i] % 2 == 0) {
      piece->first = sections;
    } else {
      if (events[i - 1] % 2 == 0) sections++;
      piece->end = sections;
    }
  }
  pack_release(job, mark);
  return sections;
}

static void gather_items(Job *job, const PackBuffer *buffers, const Outline *outline,
                         Model *model) {
  model->items = PACK_NEW(job, Item, outline->count);
  model->pieces = PACK_NEW(job, Piece, outline->count);
  Mark mark = job->top;
  int *heads = PACK_NEW(job, int, outline->count); // the first piece of each buffer
  int64_t *firsts = PACK_NEW(job, int64_t, outline->count);
  for (int i = 0; i < outline->count; i++) {
    firsts[i] = outline->pieces[i].first;
    if (i == 0 || outline->pieces[i].item != outline->pieces[i - 1].item)
      heads[model->item_count++] = i;
  }
  pack_sort(job, heads, model->item_count, firsts);
  for (int i = 0; i < model->item_count; i++) {
    int index = outline->pieces[heads[i]].item;
    const PackBuffer *buffer = &buffers[index];
    Item *item = &model->items[i];
    *item = (Item){.buffer = index,
                   .first = outline->pieces[heads[i]].first,
                   .pieces = &model->pieces[model->piece_count],
                   .alignment = buffer->pinned ? 1 : greater(1, buffer->alignment),
                   .pin = buffer->pinned ? buffer->offset : NOT_PINNED,
                   .bytes = buffer->size};
    for (int p = heads[i]; p < outline->count && outline->pieces[p].item == index; p++) {
      Piece *piece = &model->pieces[model->piece_count++];
      *piece = outline->pieces[p];
      piece->item = i;
      item->end = piece->end;
      item->piece_count++;
    }
    item->length = item->end - item->first;
  }
  pack_release(job, mark);
}

static int64_t gcd(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b, b = rest;
  }
  return a;
}

// Some best packing has every item resting on another or on the ground. All of its offsets are
// multiples of the result.
static int64_t choose_unit(const Model *model) {
  int64_t given = 0, alignments = 0;
  for (int i = 0; i < model->piece_count; i++) given = gcd(given, model->pieces[i].bottom);
  for (int i = 0; i < model->item_count; i++) {
    const Item *item = &model->items[i];
    if (item->pin != NOT_PINNED)
      given = gcd(given, item->pin);
    else
      alignments = gcd(alignments, item->alignment);
  }
  int64_t grid = greater(1, gcd(given, alignments)), unit = given;
  for (int i = 0; i < model->piece_count; i++)
    unit = gcd(align_up(model->pieces[i].top, grid), unit);
  for (bool changed = true; changed;) {
    changed = false;
    for (int i = 0; i < model->item_count; i++) {
      int64_t alignment = model->items[i].alignment;
      if (unit % alignment == 0 || alignment % unit == 0) continue;
      unit = gcd(unit, alignment);
      changed = true;
    }
  }
  return greater(1, unit);
}

static void convert_to_units(Model *model) {
  int64_t unit = model->unit = choose_unit(model);
  for (int i = 0; i < model->piece_count; i++) {
    Piece *piece = &model->pieces[i];
    piece->bottom /= unit;
    piece->top = align_up(piece->top, unit) / unit;
  }
  for (int i = 0; i < model->item_count; i++) {
    Item *item = &model->items[i];
    item->size = align_up(item->bytes, unit) / unit;
    item->alignment = greater(1, item->alignment / unit);
    if (item->pin != NOT_PINNED) item->pin /= unit;
  }
}

static void note_features(Model *model) {
  for (int i = 0; i < model->piece_count; i++) model->has_overhangs |= model->pieces[i].bottom > 0;
  for (int i = 0; i < model->item_count; i++) {
    const Item *item = &model->items[i];
    model->padding = greater(model->padding, item->size * model->unit - item->bytes);
    model->has_pins |= item->pin != NOT_PINNED;
    model->has_alignment |= item->alignment > 1;
    model->has_gaps |=
        item->piece_count > 1 || item->pieces->top - item->pieces->bottom < item->size;
  }
}

static void sum_loads(Job *job, Model *model) {
  int64_t *load = model->load = PACK_NEW(job, int64_t, model->section_count + 1);
  for (int i = 0; i < model->piece_count; i++) {
    const Piece *piece = &model->pieces[i];
    load[piece->first] += piece->top - piece->bottom;
    load[piece->end] -= piece->top - piece->bottom;
  }
  model->peak_load = 0;
  for (int s = 0; s < model->section_count; s++) {
    load[s + 1] += load[s];
    model->peak_load = greater(model->peak_load, load[s]);
  }
}

Model pack_model(Job *job, const PackBuffer *buffers, int count) {
  Model model = {0};
  Outline outline = outline_buffers(job, buffers, count);
  model.section_count = cut_sections(job, &outline);
  gather_items(job, buffers, &outline, &model);
  sum_loads(job, &model);
  model.live_peak = model.peak_load;
  convert_to_units(&model);
  note_features(&model);
  model.failures = PACK_NEW(job, int64_t, model.section_count);
  sum_loads(job, &model);
  for (int i = 0; i < count; i++) {
    int64_t end = buffers[i].size + (buffers[i].pinned ? buffers[i].offset : 0);
    model.least_bytes = greater(model.least_bytes, end);
  }
  pack_spend(job, 60 * (int64_t)outline.count);
  return model;
}

Model pack_submodel(Job *job, const Model *whole, const int *items, int count) {
  Model model = {.items = PACK_NEW(job, Item, count), .item_count = count, .unit = whole->unit};
  for (int i = 0; i < count; i++) model.piece_count += whole->items[items[i]].piece_count;
  model.pieces = PACK_NEW(job, Piece, model.piece_count);
  Outline outline = {model.pieces, PACK_NEW(job, int64_t, 2 * (int64_t)model.piece_count)};
  for (int i = 0; i < count; i++) {
    const Item *item = &whole->items[items[i]];
    model.items[i] = *item;
    model.items[i].pieces = &model.pieces[outline.count];
    for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++)
      outline_add(&outline, i, (PackGap){piece->first, piece->end, piece->bottom, piece->top});
  }
  model.section_count = cut_sections(job, &outline);
  for (Item *item = model.items; item < model.items + count; item++) {
    item->first = item->pieces[0].first;
    item->end = item->pieces[item->piece_count - 1].end;
  }
  note_features(&model);
  model.failures = PACK_NEW(job, int64_t, model.section_count);
  sum_loads(job, &model);
  pack_spend(job, 40 * (int64_t)outline.count);
  return model;
}

Model pack_fill_gaps(Job *job, const Model *model) {
  Model filled = {.items = PACK_NEW(job, Item, model->item_count), .unit = model->unit};
  Piece *pieces = PACK_NEW(job, Piece, model->item_count);
  for (int i = 0; i < model->item_count; i++) {
    Item item = model->items[i];
    pieces[i] = (Piece){i, item.first, item.end, 0, item.size};
    item.pieces = &pieces[i];
    item.piece_count = 1;
    filled.items[i] = item;
  }
  return pack_submodel(job, &filled, pack_identity(job, model->item_count), model->item_count);
}

int64_t pack_highest_offset(const Model *model, const Item *item, int64_t bytes) {
  return item->pin != NOT_PINNED ? item->pin : (bytes - item->bytes) / model->unit;
}

int64_t pack_height(const Model *model, const int64_t *offsets) {
  int64_t height = model->least_bytes;
  for (int i = 0; i < model->item_count; i++)
    height = greater(height, offsets[i] * model->unit + model->items[i].bytes);
  return height;
}

void pack_keep_lower(const Model *model, int64_t *best, const int64_t *trial) {
  if (pack_height(model, trial) >= pack_height(model, best)) return;
  for (int i = 0; i < model->item_count; i++) best[i] = trial[i];
}
