// A library on the CPU. Weights that stream are read by the thread that runs, when it reaches them,
// so that a read callback needs no lock and a microcontroller no second thread.
#include "runtime/cpu/processor.h"
#include "runtime/cpu/rows.h"
#include "runtime/cpu/threads.h"
#include "runtime/formats/weights_format.h"
#include "runtime/host/library.h"

void ac_load(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  AcLibrary *library = (AcLibrary *)((char *)run - offsetof(AcLibrary, run));
  if (library->status || !ac_weights_read(library, offset, to, bytes)) memset(to, 0, (size_t)bytes);
}

void ac_load_wait(AcRun *run) { (void)run; }

void ac_load_rows(AcRun *run, const AcRowLoad *load, void *to, const void *indices) {
  ac_read_rows(run, load, to, indices, ac_load);
}

static bool place_weights(AcLibrary *library) {
  arenac_options *options = &library->options;
  void *given = (void *)options->weights;
  if (given) {
    library->run.weights = (const char *)given + AC_WEIGHTS_START;
    return ac_library_provide(library, &given, options->weights_bytes, "the weights");
  }
  size_t size = library->interface->description.resident_bytes;
  if (!ac_library_provide(library, &options->resident, size, "the resident weights")) return false;
  library->run.weights = options->resident;
  return true;
}

bool ac_target_open(AcLibrary *library) {
  const AcModel *model = library->interface->model;
  const char *missing = ac_missing_instructions();
  if (missing)
    return ac_library_fail(library, ARENAC_BAD_DEVICE, missing,
                           "this processor lacks it; compile the model with another --arch");
  if (!place_weights(library) || !ac_weights_verify(library, library->options.resident))
    return false;
  if (model->threads > 1 && !(library->run.threads = ac_threads_start(model->threads)))
    return ac_library_fail(library, ARENAC_NO_MEMORY, "--threads", "they cannot be started");
  library->run.fault = &library->fault;
  ac_model_prepare(&library->run);
  return true;
}

bool ac_target_run(AcLibrary *library) {
  const AcModel *model = library->interface->model;
  ac_model_run(&library->run);
  return model->resident_bytes == model->weight_bytes || ac_system_check_file(library);
}

bool ac_target_zero(AcLibrary *library, void *memory, size_t size) {
  (void)library;
  memset(memory, 0, size);
  return true;
}

void ac_target_close(AcLibrary *library) { ac_threads_stop(library->run.threads); }

void *ac_target_allocate(AcLibrary *library, size_t size, const char *name) {
  return ac_system_allocate(library, size, name);
}

void ac_target_free(void *memory) { ac_system_free(memory); }
