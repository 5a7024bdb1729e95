// The life of a context. It allocates nothing itself, so that it runs without an operating system.
#include "runtime/host/ranks.h"

#include <string.h>

static bool provide_memory(AcHost *host) {
  const AcModel *model = host->model;
  const arenac_description *description = &model->description;
  arenac_options *options = &host->options;
  size_t arena_bytes = options->flags & ARENAC_ARENA_PER_RUN ? 0 : description->arena_bytes;
  host->owns_arena = !options->arena;
  if (!ac_host_provide(host, "the arena", &options->arena, options->arena_bytes, arena_bytes) ||
      !ac_host_provide(host, "the state", &options->state, options->state_bytes,
                       description->state_bytes))
    return false;
  void **outputs = ac_host_ports(host) + model->input_port_count;
  host->run.inputs = (const void *const *)ac_host_ports(host);
  host->run.outputs = outputs;
  for (size_t i = 0; i < description->state_count && description->state_bytes; i++)
    outputs[model->states[i].port] = (char *)options->state + description->states[i].offset;
  return true;
}

static bool reset_state(AcHost *host) {
  return ac_carried_clear(host, NULL) &&
         (!host->model->description.state_bytes || ac_weights_read_initial_values(host));
}

static void release_claim(AcHost *host) {
  if (host->claim) ac_claims_release(host->claim);
  host->claim = NULL;
}

static void release(AcHost *host) {
  release_claim(host); // of a run that was cut off
  ac_target_close(host);
  ac_ranks_close(host);
  while (host->allocation_count) ac_target_free(host->allocations[--host->allocation_count]);
  ac_system_close(host);
  host->self = NULL;
}

arenac_status ac_host_open(void *context, const AcModel *model, const arenac_options *options,
                           const AcTrialOptions *trials_or_null) {
  AcHost *host = context;
  if (!host) return ARENAC_BAD_ARGUMENT;
  memset(host, 0, model->description.context_bytes);
  host->model = model;
  host->fetch = ac_weights_fetch_given;
  host->run.step = AC_NONE;
  ac_sizes_open(host);
  if (options) host->options = *options;
  if (ac_host_check_options(host) && ac_system_open(host) && ac_target_start(host) &&
      ac_weights_check_header(host) && provide_memory(host) &&
      ac_target_load(host, trials_or_null) && reset_state(host) && ac_target_finish(host, true) &&
      ac_ranks_open(host))
    host->self = host;
  else
    release(host);
  host->options.weights_path = NULL; // the caller need not keep it
  return host->status;
}

arenac_status ac_host_begin_call(AcHost *host) {
  if (!host) return ARENAC_BAD_ARGUMENT;
  bool is_open = host->self == host;
  if (is_open && ac_exchange(&host->is_taken, true)) {
    ac_exchange(&host->was_refused, true);
    return ARENAC_BUSY;
  }
  ac_exchange(&host->was_refused, false);
  host->status = ARENAC_OK;
  host->message[0] = '\0';
  if (!is_open) ac_host_refuse(host, "the context: it is not open, or has been moved");
  return host->status;
}

arenac_status ac_host_end_call(AcHost *host) {
  arenac_status status = host->status;
  ac_exchange(&host->is_taken, false);
  return status;
}

bool ac_host_collect(AcHost *host, bool waits) {
  const bool has_finished = ac_target_finish(host, waits);
  if (host->status == ARENAC_PENDING) return false;
  if (!*host->fault) {
    if (has_finished) ac_carried_confirm(host);
    return has_finished;
  }
  int step = *host->fault - 1;
  *host->fault = 0;
  ac_carried_undo(host);
  const AcStepInfo *info = &host->model->steps[step];
  return ac_host_fail(host, ARENAC_BAD_INPUT, "%s (step %d): %s", info->name, step,
                      info->fault ? info->fault : "the step failed");
}

// Nobody else knows of an arena that the host has allocated.
static bool claim_arena(AcHost *host) {
  size_t size = host->model->description.arena_bytes;
  if (!size || (host->owns_arena && host->run.arena == host->options.arena)) return true;
  AcClaims claims = ac_system_claims();
  host->claim = ac_claims_reserve(claims);
  if (!host->claim)
    return ac_host_fail(host, ARENAC_BUSY, "the arena: at most %d runs may be under way at once",
                        claims.count);
  return ac_claims_stake(claims, host->claim, host->run.arena, size) ||
         ac_host_fail(host, ARENAC_BUSY, "the arena: another run is using it");
}

// A bad index may well be what made a size absurd, so a fault is told first.
static void abandon_run(AcHost *host, const arenac_launch *launch) {
  if (host->model->can_fault && launch->how != ARENAC_CAPTURED) ac_host_collect(host, true);
  ac_sizes_explain_unmet(host);
  ac_sizes_forget_measured(host);
  if (host->run.observe) host->run.observe(&host->run, host->model->step_count);
  host->run.unmet = 0;
}

// A device may yet meet a fault, which then undoes the run.
static void keep_run(AcHost *host) {
  ac_carried_advance(host);
  if (!host->model->can_fault || (!host->run.cuda && !*host->fault)) ac_carried_confirm(host);
}

// Returns false if the run was turned away.
static bool start_run(AcHost *host, const AcRequest *request) {
  bool may_start = ac_host_connect(host, request) && claim_arena(host);
  if (may_start && ac_target_launch(host, request->launch) && !host->run.unmet) keep_run(host);
  if (host->run.unmet) abandon_run(host, request->launch);
  release_claim(host);
  if (request->is_shaped && !host->status) ac_sizes_give(host, false, request->outputs);
  return may_start;
}

static arenac_status run(AcHost *host, const AcRequest *request) {
  arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  arenac_launch *launch = request->launch;
  launch->stream = host->options.stream;
  launch->flags = ARENAC_MAY_WAIT | ARENAC_NO_GRAPH;
  if (start_run(host, request) && host->model->can_fault && launch->how != ARENAC_CAPTURED)
    ac_host_collect(host, true);
  return ac_host_end_call(host);
}

arenac_status ac_host_run(void *context, const void *const *inputs, void *const *outputs) {
  return run(context, &(AcRequest){&(arenac_launch){inputs, outputs}});
}

arenac_status ac_host_run_shaped(void *context, const arenac_input *inputs,
                                 arenac_output *outputs) {
  return run(context, &(AcRequest){&(arenac_launch){0}, true, inputs, outputs});
}

static arenac_status enqueue(AcHost *host, const AcRequest *request) {
  arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  if (request->launch) request->launch->how = ARENAC_STEPPED;
  start_run(host, request);
  return ac_host_end_call(host);
}

arenac_status ac_host_enqueue(void *context, arenac_launch *launch) {
  return enqueue(context, &(AcRequest){launch});
}

arenac_status ac_host_enqueue_shaped(void *context, arenac_launch *launch,
                                     const arenac_input *inputs, arenac_output *outputs) {
  return enqueue(context, &(AcRequest){launch, true, inputs, outputs});
}

arenac_status ac_host_infer_shapes(void *context, const arenac_input *inputs,
                                   arenac_output *outputs) {
  AcHost *host = context;
  arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  if (!ac_host_check_lists(host, inputs, outputs) || !ac_sizes_take(host, inputs))
    return ac_host_end_call(host);
  const AcModel *model = host->model;
  ac_sizes_give(host, true, outputs);
  for (size_t i = 0; i < model->description.output_count; i++)
    outputs[i].bytes = ac_host_bytes(host, &model->description.outputs[i], &model->outputs[i]);
  return ac_host_end_call(host);
}

static arenac_status fetch_status(AcHost *host, bool waits) {
  arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  ac_host_collect(host, waits);
  return ac_host_end_call(host);
}

arenac_status ac_host_poll(void *context) { return fetch_status(context, false); }
arenac_status ac_host_wait(void *context) { return fetch_status(context, true); }

arenac_status ac_host_reset(void *context) {
  arenac_status refusal = ac_host_begin_call(context);
  if (refusal) return refusal;
  reset_state(context);
  return ac_host_end_call(context);
}

void ac_host_close(void *context) {
  AcHost *host = context;
  if (host && host->self == host) release(host);
}

const char *ac_host_error(const void *context) {
  const AcHost *host = context;
  if (!host) return "the context: it is NULL";
  return __atomic_load_n(&host->was_refused, __ATOMIC_RELAXED)
             ? "the context: another thread is using it"
             : host->message;
}
