// Starts each load before its turn where the arena has room, but not before the last one is in. In
// a loop the first load runs a trip ahead, from the last one's place.
#include "passes/stream/windows.h"

// A copy may be slower than its estimate, or wait for a disk.
enum { AMPLE_LEAD = 4 };
// Beside less work than this, a copy gains less than handing it to another thread costs.
enum { LEAST_LEAD_NS = 1500 };

typedef struct {
  const Streamer *s;
  Load *loads;
  int *loads_before; // by step: how many steps before it have windows
  Profile profile;
  int64_t ceiling;
} Scheduler;

static bool encloses_loads(const Scheduler *t, int site) {
  return t->loads_before[t->s->sites[site].last + 1] > t->loads_before[site + 1];
}

static double ns_between(const Streamer *s, int first, int end) {
  return s->sites[end].ns - s->sites[first].ns;
}

static void stretch_over(Scheduler *t, const Load *load, Lifetime loop, int sign) {
  for (int i = 0; i < load->windows.count; i++) {
    const WeightWindow *window = load->windows.items[i];
    const int64_t bytes = sign * window_room(t->s, window);
    profile_add(&t->profile, window->steps.first, window->steps.last, -bytes);
    profile_add(&t->profile, loop.first, loop.last,
                window_alternates(load, window) ? 2 * bytes : bytes);
  }
}

// A load that was begun must be waited for, so the loop has to make the trips that it says.
static void pipeline_loop(Scheduler *t, const Step *step) {
  const Streamer *s = t->s;
  const Lifetime loop = {step->index, s->sites[step->index].last};
  if (step->input_count || extent_least(step->node->as.loop.trips) < 1) return;
  int first = loop.last, last = loop.first;
  for (int site = loop.first + 1; site < loop.last; site = s->sites[site].last + 1) {
    if (!t->loads[site].windows.count && !encloses_loads(t, site)) continue;
    first = (int)min_i64(first, site);
    last = site;
  }
  if (first > last || encloses_loads(t, first) || encloses_loads(t, last)) return;
  Load ahead = t->loads[first];
  ahead.pipeline = loop.first;
  ahead.next_trip = last;
  ahead.beside_ns = ns_between(s, last, loop.last) + ns_between(s, loop.first, first);
  if (ahead.beside_ns < LEAST_LEAD_NS * s->sites[first].times) return;
  stretch_over(t, &ahead, loop, 1);
  if (profile_max(&t->profile, loop.first, loop.last) > t->ceiling) {
    stretch_over(t, &ahead, loop, -1);
    return;
  }
  t->loads[first] = ahead;
  t->loads[loop.first].lead = &t->loads[first];
}

static void start_early(Scheduler *t, int site) {
  const Streamer *s = t->s;
  Load *load = &t->loads[site];
  int64_t bytes = 0;
  double ns = 0;
  for (const Load *part = load; part; part = part->lead)
    for (int i = 0; i < part->windows.count; i++) {
      const WeightWindow *window = part->windows.items[i];
      bytes += (1 + window_alternates(part, window)) * window_room(s, window);
      ns += copying_ns(s, window) * s->sites[site].times / s->sites[window->steps.first].times;
    }
  int start = site;
  for (int before = s->sites[site].previous; before != s->sites[site].opener;
       before = s->sites[before].previous) {
    if (encloses_loads(t, before) ||
        profile_max(&t->profile, before, start - 1) + bytes > t->ceiling)
      break;
    start = before;
    if (t->loads[start].windows.count || ns_between(s, start, site) > AMPLE_LEAD * ns) break;
  }
  if (ns_between(s, start, site) < LEAST_LEAD_NS * s->sites[site].times) return;
  profile_add(&t->profile, start, site - 1, bytes);
  load->start = start;
  load->beside_ns = ns_between(s, start, site);
}

Timetable schedule_loads(const Streamer *s, int64_t ceiling) {
  const int steps = s->plan->steps.count;
  Scheduler t = {s, NEW_ARRAY(s->cx, Load, steps), NEW_ARRAY(s->cx, int, steps + 1),
                 profile_with_windows(s), ceiling};
  for (int i = 0; i < steps; i++) t.loads[i] = (Load){.start = i, .pipeline = TOP_LEVEL};
  for (int i = 0; i < s->windows.count; i++) {
    WeightWindow *window = s->windows.items[i];
    if (window_is_used(window)) PUSH(s->cx, &t.loads[window->steps.first].windows, window);
  }
  for (int i = 0; i < steps; i++)
    t.loads_before[i + 1] = t.loads_before[i] + (t.loads[i].windows.count > 0);
  for (int i = 0; i < steps; i++)
    if (step_at(s, i)->kind == STEP_LOOP) pipeline_loop(&t, step_at(s, i));
  for (int i = 0; i < steps; i++)
    if ((t.loads[i].windows.count || t.loads[i].lead) && t.loads[i].pipeline == TOP_LEVEL)
      start_early(&t, i);
  return (Timetable){t.loads, steps ? profile_max(&t.profile, 0, steps - 1) : 0};
}
