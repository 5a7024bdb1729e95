// The checks of what a caller passes: options, memories, and the tensors of a run.
#include "runtime/host/host.h"

typedef struct {
  const char *name;
  const void *start;
  size_t size;
} Range;

static bool overlap(Range a, Range b) {
  return a.start && b.start && a.size && b.size &&
         (uintptr_t)a.start < (uintptr_t)b.start + b.size &&
         (uintptr_t)b.start < (uintptr_t)a.start + a.size;
}

static bool check_apart(AcHost *host, Range range, const Range *others, int count) {
  for (int i = 0; i < count; i++)
    if (overlap(range, others[i]))
      return ac_host_refuse(host, "%s: it overlaps %s", range.name, others[i].name);
  return true;
}

static bool check_size(AcHost *host, const char *name, size_t size, size_t needed) {
  return size >= needed ||
         ac_host_refuse(host, "%s: it has %zu bytes, and needs %zu", name, size, needed);
}

bool ac_host_check_options(AcHost *host) {
  enum { FLAGS = ARENAC_MAP_WEIGHTS | ARENAC_ARENA_PER_RUN | ARENAC_LAZY_CHECKSUM };
  const size_t threads = ARENAC_THREADS(ARENAC_MAX_THREADS);
  const arenac_options *options = &host->options;
  if (options->flags & ~(FLAGS | threads))
    return ac_host_refuse(host, "the options: a flag is unknown; they must start from zeros");
  if (ac_host_threads(host) > host->model->threads)
    return ac_host_refuse(host,
                          "threads: %d are asked for, and the model was compiled with --threads %d",
                          ac_host_threads(host), host->model->threads);
  if (!!options->weights_path + !!options->weights + !!options->read != 1)
    return ac_host_refuse(host, "the options: give exactly one of weights_path, weights and read");
  if (options->flags & ARENAC_MAP_WEIGHTS && !options->weights_path)
    return ac_host_refuse(host, "the options: ARENAC_MAP_WEIGHTS needs weights_path");
  if (options->flags & ARENAC_ARENA_PER_RUN && options->arena)
    return ac_host_refuse(host, "the options: with ARENAC_ARENA_PER_RUN they take no arena");
  return true;
}

bool ac_host_provide(AcHost *host, const char *name, void **memory, size_t size, size_t needed) {
  size_t alignment = host->model->description.alignment;
  if (!needed) return true;
  if (*memory && (uintptr_t)*memory % alignment)
    return ac_host_refuse(host, "%s: its address is not a multiple of %zu", name, alignment);
  if (*memory && size) return check_size(host, name, size, needed);
  if (*memory)
    return !ac_target_lacks(*memory, needed) ||
           ac_host_refuse(host, "%s: it needs %zu bytes, and the memory ends sooner", name, needed);
  if (size) return ac_host_refuse(host, "%s: it has a size but no address; start from zeros", name);
  *memory = ac_target_allocate(host, needed, name);
  if (*memory) host->allocations[host->allocation_count++] = *memory;
  return *memory;
}

// What a run writes comes first.
enum { ARENA, STATE, CONTEXT, WEIGHTS, MEMORIES };

static void list_memories(const AcHost *host, const void *arena, Range out[MEMORIES]) {
  const arenac_description *description = &host->model->description;
  // Before the weights are placed, only the caller's memory for them is known.
  const void *weights = host->run.weights ? host->run.weights : host->options.resident;
  out[ARENA] = (Range){"the arena", arena, description->arena_bytes};
  out[STATE] = (Range){"the state", host->options.state, description->state_bytes};
  out[CONTEXT] = (Range){"the context", host, description->context_bytes};
  out[WEIGHTS] = (Range){"the weights", weights, description->resident_bytes};
}

bool ac_host_check_memories_apart(AcHost *host) {
  Range memories[MEMORIES];
  list_memories(host, host->options.arena, memories);
  for (int i = 0; i < MEMORIES; i++)
    if (!check_apart(host, memories[i], memories + i + 1, MEMORIES - i - 1)) return false;
  return true;
}

static bool connect_arena(AcHost *host, const arenac_launch *launch, Range memories[MEMORIES]) {
  size_t needed = host->model->description.arena_bytes;
  void *arena = launch->arena ? launch->arena : host->options.arena;
  if (needed && !arena)
    return ac_host_refuse(host, "the arena: with ARENAC_ARENA_PER_RUN each run must bring one");
  list_memories(host, arena, memories);
  if (launch->arena && !(ac_host_provide(host, "the arena", &arena, launch->arena_bytes, needed) &&
                         check_apart(host, memories[ARENA], memories + 1, MEMORIES - 1)))
    return false;
  host->run.arena = arena;
  return true;
}

// An input or an output of one run.
typedef struct {
  const arenac_tensor *tensor;
  Range range;          // that the run needs
  const size_t *length; // that the caller says there is, or NULL
} Argument;

static Argument input_of(const AcHost *host, const AcRequest *request, size_t i) {
  const arenac_tensor *tensor = &host->model->description.inputs[i];
  const arenac_launch *launch = request->launch;
  const size_t needed = ac_host_bytes(host, tensor, &host->model->inputs[i]);
  if (request->is_shaped)
    return (Argument){
        tensor, {tensor->name, request->inputs[i].data, needed}, &request->inputs[i].bytes};
  return (Argument){tensor,
                    {tensor->name, launch->inputs[i], needed},
                    launch->input_bytes ? &launch->input_bytes[i] : NULL};
}

static Argument output_of(const AcHost *host, const AcRequest *request, size_t i) {
  const arenac_tensor *tensor = &host->model->description.outputs[i];
  const arenac_launch *launch = request->launch;
  const size_t needed = ac_host_bytes(host, tensor, &host->model->outputs[i]);
  if (request->is_shaped)
    return (Argument){
        tensor, {tensor->name, request->outputs[i].data, needed}, &request->outputs[i].bytes};
  return (Argument){tensor,
                    {tensor->name, launch->outputs[i], needed},
                    launch->output_bytes ? &launch->output_bytes[i] : NULL};
}

static size_t alignment_of(const AcHost *host, const arenac_tensor *tensor) {
  if (host->run.cuda) return host->model->description.alignment;
  switch (tensor->type) {
  case ARENAC_INT64:
  case ARENAC_UINT64:
  case ARENAC_FLOAT64: return 8;
  case ARENAC_INT32:
  case ARENAC_UINT32:
  case ARENAC_FLOAT32: return 4;
  case ARENAC_INT8:
  case ARENAC_UINT8:
  case ARENAC_BOOL: return 1;
  default: return 2;
  }
}

static bool connect_tensor(AcHost *host, Argument argument, void **port) {
  const Range range = argument.range;
  host->tensors_are_apart &= *port == range.start;
  *port = (void *)range.start;
  if (!range.size) return true;
  if (!range.start) return ac_host_refuse(host, "%s: its address is NULL", range.name);
  size_t alignment = alignment_of(host, argument.tensor);
  if ((uintptr_t)range.start % alignment)
    return ac_host_refuse(host, "%s: its address is not aligned to %zu bytes", range.name,
                          alignment);
  return !argument.length || check_size(host, range.name, *argument.length, range.size);
}

// An output serves as scratch before its turn, so it would spoil whatever it overlapped.
static bool check_output_apart(AcHost *host, const AcRequest *request, size_t number) {
  Range output = output_of(host, request, number).range;
  for (size_t i = 0; i < host->model->description.input_count; i++)
    if (overlap(output, input_of(host, request, i).range))
      return ac_host_refuse(host, "%s: it overlaps an input", output.name);
  for (size_t i = 0; i < number; i++)
    if (overlap(output, output_of(host, request, i).range))
      return ac_host_refuse(host, "%s: it overlaps another output", output.name);
  return true;
}

static bool connect_tensors(AcHost *host, const AcRequest *request, const Range *memories) {
  const AcModel *model = host->model;
  const arenac_description *description = &model->description;
  void **inputs = ac_host_ports(host), **outputs = inputs + model->input_port_count;
  for (size_t i = 0; i < description->input_count; i++) {
    const Argument input = input_of(host, request, i);
    if (!connect_tensor(host, input, &inputs[model->inputs[i].port]) ||
        !check_apart(host, input.range, memories, CONTEXT))
      return false;
  }
  for (size_t i = 0; i < description->output_count; i++) {
    const Argument output = output_of(host, request, i);
    if (!connect_tensor(host, output, &outputs[model->outputs[i].port]) ||
        !check_apart(host, output.range, memories, MEMORIES))
      return false;
  }
  // This takes quadratic time, so it is not repeated while the tensors stay as they are.
  for (size_t i = 0; !host->tensors_are_apart && i < description->output_count; i++)
    if (!check_output_apart(host, request, i)) return false;
  host->tensors_are_apart = true;
  return true;
}

bool ac_host_check_lists(AcHost *host, const void *inputs, const void *outputs) {
  const arenac_description *description = &host->model->description;
  return ((inputs || !description->input_count) && (outputs || !description->output_count)) ||
         ac_host_refuse(host, "the list of inputs or outputs: it is NULL");
}

// Without its shape, such an output's elements could only be misread.
static bool check_outputs_need_no_shapes(AcHost *host) {
  const AcModel *model = host->model;
  for (size_t i = 0; model->measures && i < model->description.output_count; i++)
    for (int axis = 0; axis < model->description.outputs[i].rank; axis++)
      if (model->shapes.outputs[i][axis].depends_on_data)
        return ac_host_refuse(host,
                              "%s: its shape depends on the data, and only the calls that end in "
                              "_shaped can tell it",
                              model->description.outputs[i].name);
  return true;
}

static bool check_request(AcHost *host, const AcRequest *request) {
  const arenac_launch *launch = request->launch;
  if (!launch) return ac_host_refuse(host, "the launch: it is NULL");
  bool is_known = !(launch->flags & ~(uint32_t)(ARENAC_MAY_WAIT | ARENAC_NO_GRAPH));
  for (size_t i = 0; i < sizeof launch->reserved / sizeof *launch->reserved; i++)
    is_known &= !launch->reserved[i];
  if (!is_known) return ac_host_refuse(host, "the launch: it must start from zeros");
  if (!request->is_shaped)
    return ac_host_check_lists(host, (const void *)launch->inputs, (const void *)launch->outputs) &&
           check_outputs_need_no_shapes(host);
  if (launch->inputs || launch->outputs || launch->input_bytes || launch->output_bytes)
    return ac_host_refuse(host, "the launch: its lists must be NULL beside tensors with shapes");
  return ac_host_check_lists(host, request->inputs, request->outputs);
}

bool ac_host_connect(AcHost *host, const AcRequest *request) {
  Range memories[MEMORIES];
  return check_request(host, request) && ac_sizes_take(host, request->inputs) &&
         ac_carried_check(host) && connect_arena(host, request->launch, memories) &&
         connect_tensors(host, request, memories);
}
