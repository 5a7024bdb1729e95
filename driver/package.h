// The files by which pkg-config and CMake find a model's library, and all that it links. They lie
// in the library's folder, and move with it.
#pragma once

#include "base/words.h"

#define PACKAGE_MARK "# Written by arenac."

typedef struct {
  const char *name, *text;
} PackageFile;
typedef VECTOR(PackageFile) PackageFiles;

// For the folder of --emit lib. `links` are the linker's words that the static library needs.
PackageFiles package_files(Context *cx, const char *library, Words links);
// For the build folder of --emit source: with the header's folder and the links left for
// meson to fill in, and with TEMPLATE_SUFFIX after their names.
#define TEMPLATE_SUFFIX ".in"
PackageFiles package_templates(Context *cx, const char *library, const char *weights_file);
