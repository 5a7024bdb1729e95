#include "driver/record.h"

#include "base/files.h"
#include "base/process.h"

int record_run(Context *cx, const Options *options, const char *program, Words arguments,
               const char *folder) {
  Launch launch = {
      .program = program, .output = "/dev/null", .errors = pool_format(cx, "%s.log", folder)};
  PUSH(cx, &launch.words, options_model_stem(cx, options));
  if (options->import.sample_folder)
    ADD_WORDS(cx, &launch.words, "--data", options->import.sample_folder);
  words_append(cx, &launch.words, arguments);
  ADD_WORDS(cx, &launch.words, "--save-inputs", "--output-dir", folder);
  const int status = process_wait(cx, process_start(cx, &launch));
  file_copy_to_log(cx, launch.errors);
  return status;
}
