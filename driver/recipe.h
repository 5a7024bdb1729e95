// Which files make an executable or a library and with what flags, apart from where the tools are
// installed. arenac follows the recipe itself, or writes it out as a meson.build.
#pragma once

#include "base/embedded.h"
#include "codegen/interface/interface.h"
#include "driver/options.h"

#define DESCRIPTION_FILE "description.c"
#define PROGRAM_NAME "model"

typedef VECTOR(const EmbeddedFile *) EmbeddedFiles;
typedef enum { TOOL_CC, TOOL_CXX, TOOL_NVCC, TOOL_COUNT } Tool;

// What can be built from a model, one bit each.
enum { PRODUCT_EXECUTABLE = 1, PRODUCT_LIBRARY = 2, PRODUCT_FREESTANDING = 4 };

// Files that are compiled alike.
typedef struct {
  const char *name;
  Tool tool;
  Words flags;
  bool needs_cuda_headers, needs_mpi_header;
  Words sources;     // paths from the root of the source folder
  unsigned products; // those that they are part of
} Group;

typedef struct {
  VECTOR(Group) groups;
  EmbeddedFiles files; // of the runtime, headers too
  Program program;
  unsigned products;
  Interface interface; // unless it makes only an executable
  Words public_names;  // patterns of the symbols that a library leaves visible
  const char *machine; // the kind of processor that it needs, as uname spells it; or NULL
  bool is_cuda, is_emulated, is_parallel;
  Tool linker;
  Words link_flags;    // whatever links its objects needs them
  bool caches_program; // the tuner builds one program with many sizes of the kernels
} Recipe;

Recipe recipe_create(const Plan *plan, const Options *options);
// `source` and the files of the runtime that it includes, directly or not. Empty for a generated
// one that is not cached.
EmbeddedFiles recipe_dependencies(Context *cx, const Recipe *recipe, const Group *group,
                                  const char *source);

#define CXX_LIBRARY "-lstdc++" // which a C program has to name
#define GC_SECTIONS "-Wl,--gc-sections"
// Merges a library's objects into one, in which the rest of its symbols can be made local.
#define MERGE_FLAGS "-r", "-nostdlib", "-Wl,--force-group-allocation"

#define PACKAGE_FOLDER "package" // of a source folder, for the templates of driver/package.h
#define MESON_BUILD_MARK "# Written by arenac."
const char *recipe_as_meson(Context *cx, const Recipe *recipe);
