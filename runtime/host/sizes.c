// The sizes of a run: the dimensions that its inputs give, what is required of them, and the shapes
// that follow for its outputs.
#include "runtime/host/host.h"

static int size_count(const AcModel *model) { return (int)model->shapes.dimension_count; }

static long long extent(const AcHost *host, AcExtent e) {
  return ac_extent_at(e, ac_host_sizes(host));
}

void ac_sizes_open(AcHost *host) {
  const AcModel *model = host->model;
  int64_t *words = (int64_t *)ac_host_ports(host);
  host->run.sizes = words + model->input_port_count + model->output_port_count;
  for (int i = 0; i < size_count(model); i++)
    host->run.sizes[i] = model->shapes.dimensions[i].largest;
}

void ac_sizes_forget_measured(AcHost *host) {
  const AcModel *model = host->model;
  for (int i = 0; i < size_count(model); i++)
    if (model->shapes.dimensions[i].depends_on_data)
      host->run.sizes[i] = extent(host, model->sizes[i].ceiling);
}

static bool check_rank(AcHost *host, const arenac_tensor *tensor, const arenac_input *input) {
  return input->rank == tensor->rank ||
         ac_host_fail(host, ARENAC_BAD_SHAPE, "input '%s': it has %d axes, and needs %d",
                      tensor->name, (int)input->rank, (int)tensor->rank);
}

static int64_t given_size(const AcHost *host, int index, const arenac_input *inputs) {
  const AcSizeInfo *source = &host->model->sizes[index];
  if (source->is_length) return ac_carried_sizes(host)[index];
  return inputs && source->input != AC_NONE ? inputs[source->input].shape[source->axis]
                                            : host->model->shapes.dimensions[index].largest;
}

// The nearest size within its range, so that no formula overflows before the checks.
static void take_dimension(AcHost *host, int index, const arenac_input *inputs) {
  const arenac_dimension *dimension = &host->model->shapes.dimensions[index];
  if (dimension->depends_on_data) return;
  const int64_t size = ac_size_min(ac_size_max(given_size(host, index, inputs), dimension->least),
                                   dimension->largest);
  host->tensors_are_apart &= host->run.sizes[index] == size;
  host->run.sizes[index] = size;
}

static bool check_room(AcHost *host, int index) {
  const AcSizeInfo *info = &host->model->sizes[index];
  const arenac_dimension *dimension = &host->model->shapes.dimensions[index];
  return !info->is_length || extent(host, info->next) <= dimension->largest ||
         ac_host_fail(host, ARENAC_BAD_SHAPE,
                      "the state is full: it holds %lld positions, and this run would pass its "
                      "capacity of %lld; compile with a larger --dim %s=%lld..N",
                      (long long)host->run.sizes[index], (long long)dimension->largest,
                      dimension->name, (long long)dimension->least);
}

static bool check_range(AcHost *host, int index, const arenac_input *inputs) {
  const AcModel *model = host->model;
  const arenac_dimension *dimension = &model->shapes.dimensions[index];
  const int64_t size = given_size(host, index, inputs);
  return dimension->depends_on_data || size == host->run.sizes[index] ||
         ac_host_fail(host, ARENAC_BAD_SHAPE,
                      "input '%s': the dimension '%s' is %lld, outside its range of %lld..%lld",
                      model->description.inputs[model->sizes[index].input].name, dimension->name,
                      (long long)size, (long long)dimension->least, (long long)dimension->largest);
}

// The length of a state that an extent changes with, or AC_NONE.
static int length_within(AcHost *host, AcExtent e) {
  const long long value = extent(host, e);
  for (int i = 0; i < size_count(host->model); i++) {
    if (!host->model->sizes[i].is_length) continue;
    host->run.sizes[i]++;
    const bool changes = extent(host, e) != value;
    host->run.sizes[i]--;
    if (changes) return i;
  }
  return AC_NONE;
}

static bool refuse_axis(AcHost *host, size_t input, int axis, long long given, long long wanted) {
  const AcModel *model = host->model;
  const arenac_tensor *inputs = model->description.inputs;
  const arenac_axis *info = &model->shapes.inputs[input][axis];
  if (info->dimension != AC_NONE && !model->sizes[info->dimension].is_length) {
    const AcSizeInfo *first = &model->sizes[info->dimension];
    return ac_host_fail(host, ARENAC_BAD_SHAPE,
                        "the dimension '%s' is %lld in input '%s' (axis %d), but %lld in input "
                        "'%s' (axis %d)",
                        model->shapes.dimensions[info->dimension].name, wanted,
                        inputs[first->input].name, first->axis, given, inputs[input].name, axis);
  }
  ac_host_fail(host, ARENAC_BAD_SHAPE, "input '%s': axis %d is %lld, and must be %s",
               inputs[input].name, axis, given, info->formula);
  if (info->least < info->largest) ac_host_say(host, ", which is %lld", wanted);
  const AcExtent *dims = model->inputs[input].dims;
  const int length = dims ? length_within(host, dims[axis]) : AC_NONE;
  if (length != AC_NONE)
    ac_host_say(host, " while the state's length '%s' is %lld",
                model->shapes.dimensions[length].name, (long long)host->run.sizes[length]);
  return false;
}

static bool check_axes(AcHost *host, size_t number, const arenac_input *input) {
  const arenac_tensor *tensor = &host->model->description.inputs[number];
  const AcExtent *dims = host->model->inputs[number].dims;
  for (int axis = 0; axis < tensor->rank; axis++) {
    long long wanted = dims ? extent(host, dims[axis]) : tensor->shape[axis];
    if (input->shape[axis] != wanted)
      return refuse_axis(host, number, axis, input->shape[axis], wanted);
  }
  return true;
}

static bool explain_sizes(AcHost *host, arenac_status status, const AcRequirement *requirement) {
  ac_host_fail(host, status, "%s", requirement->message);
  for (int i = 0; i < requirement->size_count; i++) {
    int64_t index = requirement->sizes[i];
    ac_host_say(host, " %s %s'%s' is %lld", i ? "and" : "when",
                host->model->sizes[index].is_length ? "the state's length " : "",
                host->model->shapes.dimensions[index].name, (long long)host->run.sizes[index]);
  }
  return false;
}

static bool test(AcHost *host, const AcRequirement *requirement) {
  long long left = extent(host, requirement->left), right = extent(host, requirement->right);
  return (requirement->equal ? left == right : left <= right) ||
         explain_sizes(host, ARENAC_BAD_SHAPE, requirement);
}

bool ac_sizes_take(AcHost *host, const arenac_input *inputs_or_null) {
  const AcModel *model = host->model;
  const size_t given = inputs_or_null ? model->description.input_count : 0;
  for (size_t i = 0; i < given; i++)
    if (!check_rank(host, &model->description.inputs[i], &inputs_or_null[i])) return false;
  for (int i = 0; i < size_count(model); i++) take_dimension(host, i, inputs_or_null);
  // A mask that spans the state leaves its range just when the state is full, which is the cause.
  for (int i = 0; i < size_count(model); i++)
    if (!check_room(host, i)) return false;
  for (int i = 0; i < size_count(model); i++)
    if (!check_range(host, i, inputs_or_null)) return false;
  for (size_t i = 0; i < given; i++)
    if (!check_axes(host, i, &inputs_or_null[i])) return false;
  for (int i = 0; i < model->host_requirement_count; i++)
    if (!test(host, &model->requirements[i])) return false;
  ac_sizes_forget_measured(host);
  return true;
}

static void explain_range(AcHost *host, const AcRequirement *requirement) {
  const int64_t index = requirement->sizes[0];
  const arenac_dimension *dimension = &host->model->shapes.dimensions[index];
  const long long size = host->run.sizes[index], most = extent(host, requirement->right);
  ac_host_fail(host, ARENAC_BAD_INPUT, "the size '%s' is %lld, ", dimension->name, size);
  if (size > most && most == dimension->largest && host->model->sizes[index].is_bounded)
    ac_host_say(host, "past its bound of %lld; compile with --bound %s=%lld or more", most,
                dimension->name, size);
  else
    ac_host_say(host, "outside its range of %lld..%lld", (long long)dimension->least, most);
}

void ac_sizes_explain_unmet(AcHost *host) {
  const AcRequirement *requirement = &host->model->requirements[host->run.unmet - 1];
  if (host->status) return;
  if (requirement->kind == AC_REQUIRES_RANGE)
    explain_range(host, requirement);
  else
    explain_sizes(host, ARENAC_BAD_INPUT, requirement);
}

// Each axis has a ceiling of its own, and no run need reach them all.
size_t ac_host_bytes(const AcHost *host, const arenac_tensor *tensor, const AcPort *port) {
  if (!port->dims) return tensor->bytes;
  return (size_t)ac_size_min(extent(host, port->room), (int64_t)tensor->bytes);
}

void ac_sizes_give(const AcHost *host, bool at_most, arenac_output *outputs) {
  const arenac_description *description = &host->model->description;
  for (size_t i = 0; i < description->output_count; i++) {
    const arenac_tensor *tensor = &description->outputs[i];
    const AcPort *port = &host->model->outputs[i];
    const AcExtent *dims = !port->dims ? tensor->shape : at_most ? port->ceilings : port->dims;
    outputs[i].rank = tensor->rank;
    for (int axis = 0; axis < tensor->rank; axis++)
      outputs[i].shape[axis] = extent(host, dims[axis]);
  }
}
