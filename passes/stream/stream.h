// Weights that do not fit stay in their file, and pass through windows in the arena.
#pragma once

#include "ir/plan.h"

enum {
  SMALLEST_WINDOW = 64 << 10, // any less is not worth a load of its own
  LARGEST_WINDOW = 2 << 20,   // a larger part has left the cache by the time it is read
};
// One part is loaded while the one before is in use, so each gets half of the spare room, less an
// eighth for the biases that come with it.
int64_t window_for(int64_t spare);

// Cuts each product's weights into parts, as far as its columns allow: of `staging` bytes, or more
// where the activations leave enough of the `room`. A recurrent layer stays as whole as it can.
// Returns the time that this adds to a run.
double split_large_weights(Graph *graph, const Target *target, int64_t staging, int64_t room);

typedef struct {
  int64_t room;
  int64_t tiny_bytes; // a weight of no more always stays, since the code to load it is no smaller
  bool may_map_rows;
} Streaming;

// Makes the arena's live peak, the resident weights and the plan's row window fit in the room if it
// can, and comes as near as it can if not. The plan's arena must have no offsets yet. Returns the
// time that loading adds to a run.
double stream_weights(Plan *plan, Streaming how);
// The least that loading so many bytes adds, when all of it is done beside other work.
double least_loading_ns(const Target *target, double bytes);
// The weights of the products. However a plan is cut up, each of these bytes is held or loaded.
int64_t product_weight_bytes(const Plan *plan);

// With no budget: whether a run reads so few rows of its large tables that it can fetch each from
// the file in no time to speak of. The rest of them then never becomes resident.
bool fetching_rows_is_free(Graph *graph, const Target *target, double run_ns);
// The resident weights first, of those the sparse ones last, and then the streamed ones.
void lay_out_weights(Plan *plan);
