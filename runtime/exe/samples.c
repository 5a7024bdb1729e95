#include "runtime/exe/samples.h"

#include "runtime/exe/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static size_t input_count(const AcSamples *samples) {
  return samples->session->model->description.input_count;
}

static bool parse(AcArray *array, const char *path, AcError *error) {
  const AcMapping *file = &array->file;
  if (file->is_copy) return ac_error(error, "it is empty, or no plain file");
  const char *suffix = strrchr(path, '.');
  const bool is_proto = suffix && !strcmp(suffix, ".pb");
  if (!(is_proto ? ac_proto_parse : ac_npy_parse)(file->bytes, file->size, &array->stored, error))
    return false;
  array->stored.mapping = file;
  ac_mapping_release(file);
  return (!array->stored.field && !array->stored.fortran_order) ||
         ac_error(error, "its samples do not lie one after another; save it with numpy.save, after "
                         "numpy.ascontiguousarray");
}

// The first input that has an axis says how many samples there are, and how many make a batch.
static bool count_samples(AcSamples *samples, size_t number) {
  const AcSession *session = samples->session;
  const AcShape *shape = &samples->arrays[number].stored.shape;
  samples->count = shape->rank ? shape->dims[0] : 0;
  samples->batch = ac_sizes_default_shape(session, number).dims[0];
  samples->least_batch = ac_size_max(session->model->shapes.inputs[number][0].least, 1);
  return (samples->count && samples->batch) ||
         ac_error(&samples->session->error, "it holds no samples, or the batch is 0");
}

static bool count_rows(AcSamples *samples, size_t number) {
  AcSession *session = samples->session;
  AcArray *array = &samples->arrays[number];
  const AcShape *shape = &array->stored.shape, step = ac_sizes_default_shape(session, number);
  if (!step.rank) return true;
  if (!samples->count && !count_samples(samples, number)) return false;
  const int64_t rows = shape->rank ? shape->dims[0] : 0;
  const bool is_fixed = session->model->shapes.inputs[number][0].least == step.dims[0] &&
                        session->model->shapes.inputs[number][0].largest == step.dims[0];
  // One that has the batch's first axis is taken for samples, so that too few are not overlooked.
  if (is_fixed && rows == step.dims[0] && rows != samples->batch &&
      samples->count != samples->batch)
    return true;
  array->rows = rows / samples->count;
  return (rows && rows % samples->count == 0) ||
         ac_error(&session->error, "it has %" PRId64 " rows, and there are %" PRId64 " samples",
                  rows, samples->count);
}

static bool open_array(void *visitor, size_t number, const char *path) {
  AcSamples *samples = visitor;
  AcSession *session = samples->session;
  AcArray *array = &samples->arrays[number];
  const AcType type = (AcType)session->model->description.inputs[number].type;
  if (!ac_mapping_open(path, &array->file, &session->error)) return false;
  if (!parse(array, path, &session->error) || !count_rows(samples, number))
    return ac_error_within(&session->error, "%s", path);
  if (!ac_stored_is(&array->stored, type) &&
      ac_type_is_float(array->stored.type) == ac_type_is_float(type))
    ac_session_note(session, "%s holds %s, which is converted to %s", path,
                    ac_type_name(array->stored.type), ac_type_name(type));
  return true;
}

bool ac_samples_open(AcSamples *samples) {
  AcSession *session = samples->session;
  samples->arrays = ac_session_allocate(session, (int64_t)input_count(samples), sizeof(AcArray));
  return samples->arrays && ac_inputs_visit_files(session, open_array, samples) &&
         (samples->count || ac_error(&session->error, "no input has an axis of samples"));
}

void ac_samples_close(AcSamples *samples) {
  for (size_t i = 0; samples->arrays && i < input_count(samples); i++)
    ac_mapping_close(&samples->arrays[i].file);
  free(samples->arrays);
}

static bool read_batch(AcSamples *samples, size_t number, AcBatch batch) {
  AcSession *session = samples->session;
  const AcArray *array = &samples->arrays[number];
  const AcType type = (AcType)session->model->description.inputs[number].type;
  char *out = ac_session_side(session, session->inputs[number].data);
  if (!array->rows) return ac_stored_decode(&array->stored, type, out, &session->error);
  AcStoredTensor one = array->stored;
  one.shape.dims[0] = array->rows;
  one.size /= (size_t)samples->count;
  for (int64_t place = batch.first; place < batch.first + batch.count; place++) {
    const int64_t sample =
        batch.is_shuffled ? ac_shuffled(place, samples->count, batch.key) : place;
    one.bytes = array->stored.bytes + (size_t)sample * one.size;
    if (!ac_stored_decode(&one, type, out, &session->error))
      return ac_error_within(&session->error, "sample %" PRId64, sample);
    out += ac_shape_count(&one.shape) * ac_type_size(type);
  }
  return true;
}

bool ac_samples_load(AcSamples *samples, AcBatch batch) {
  AcSession *session = samples->session;
  for (size_t i = 0; i < input_count(samples); i++) {
    const AcArray *array = &samples->arrays[i];
    arenac_input *input = &session->inputs[i];
    input->rank = array->stored.shape.rank;
    memcpy(input->shape, array->stored.shape.dims, sizeof input->shape);
    if (array->rows) input->shape[0] = array->rows * batch.count;
  }
  if (!ac_session_check_shapes(session))
    return ac_error_within(&session->error, "a batch of %" PRId64 " samples", batch.count);
  for (size_t i = 0; i < input_count(samples); i++)
    if (!read_batch(samples, i, batch)) return ac_inputs_blame(session, i);
  return ac_inputs_publish(session);
}
