// The compilers and CUDA libraries of this machine, and command lines for them.
#pragma once

#include "driver/recipe.h"

typedef struct {
  Words command;        // an absolute path, and any words that came with it
  Words user_flags;     // from the environment; they come last, and so win
  const char *identity; // changes when the compiler does
} Compiler;

typedef struct {
  Compiler compilers[TOOL_COUNT]; // those that the recipe uses
  Words objcopy, ar;              // for a library
  Words cuda_header_folders, cuda_library_folders;
  Words cuda_libraries; // the paths of those that the program links
  const char *cuda_identity;
  const char *mpi_header_folder, *mpi_library, *mpi_identity; // for --parallel
} Toolchain;

// Fails, saying what to install or set, when something that the recipe needs is missing.
Toolchain toolchain_find(Context *cx, const Recipe *recipe);
// Both run in the source folder. The first lacks the names of the source and the object.
Words toolchain_compile_command(Context *cx, const Toolchain *toolchain, const Group *group);
Words toolchain_link_command(Context *cx, const Toolchain *toolchain, const Recipe *recipe,
                             Words objects, const char *output);
// What follows the static library in the link of a user's program, in C or C++.
Words toolchain_links_of_library(Context *cx, const Toolchain *toolchain, const Recipe *recipe);

// Whether this is not the kind of processor that uname would call `machine`. NULL means any.
bool machine_is_foreign(const char *machine);
