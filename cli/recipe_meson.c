// Writes a recipe as the meson.build of a source folder. It names no path of this machine: the
// folder finds the CUDA toolkit wherever it is built.
#include "cli/recipe.h"
#include "runtime/exe/weights_format.h"

// No word of a recipe holds a quote or a backslash.
static void print_list(Text *out, const char *name, const char *suffix, Words words) {
  enum { WIDTH = 96 };
  text_print(out, "%s_%s = [", name, suffix);
  size_t column = WIDTH;
  for (int i = 0; i < words.count; i++) {
    size_t length = strlen(words.items[i]) + sizeof " '',";
    bool wraps = column + length > WIDTH;
    text_print(out, "%s'%s',", wraps ? "\n  " : " ", words.items[i]);
    column = (wraps ? 0 : column) + length;
  }
  text_print(out, "\n]\n");
}

static void print_toolkit(Text *out) {
  text_print(out,
             "# The toolkit is that of the nvcc in PATH. CPATH and LIBRARY_PATH can add a cuDNN "
             "from elsewhere.\n"
             "fs = import('fs')\n"
             "nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc')\n"
             "cuda_home = fs.parent(fs.parent(nvcc.full_path()))\n"
             "cuda_libraries = cuda_home / 'lib64'\n\n");
}

// Meson would choose the compiler by a file's suffix, so .cu files get commands of their own.
static void print_commands(Text *out, const Group *group) {
  const char *compiler = group->tool == TOOL_NVCC
                             ? "nvcc"
                             : "meson.get_compiler('cpp').cmd_array(), get_option('cpp_args')";
  text_print(out,
             "foreach source : %s_sources\n"
             "  parts += custom_target(input: source, output: source.underscorify() + '.o',\n"
             "    depfile: source.underscorify() + '.d',\n"
             "    command: [%s, %s_flags,\n"
             "              '-I', meson.current_source_dir(), '-MD', '-MF', '@DEPFILE@',\n"
             "              '-c', '@INPUT@', '-o', '@OUTPUT@'])\n"
             "endforeach\n\n",
             group->name, compiler, group->name);
}

static void print_group(Text *out, const Group *group) {
  const char *name = group->name;
  print_list(out, name, "sources", group->sources);
  print_list(out, name, "flags", group->flags);
  if (group->needs_cuda_headers && group->tool != TOOL_NVCC)
    text_print(out, "%s_flags += ['-isystem' + cuda_home / 'include']\n", name);
  if (group->tool == TOOL_CC)
    text_print(out, "libraries += static_library('%s', %s_sources, c_args: %s_flags)\n\n", name,
               name, name);
  else
    print_commands(out, group);
}

const char *recipe_as_meson(Context *cx, const Recipe *recipe) {
  Text out = text_new(cx);
  text_print(&out, MESON_BUILD_MARK " Build it with: meson setup build && ninja -C build\n");
  text_print(&out, "project('" PROGRAM_NAME "', 'c'%s, meson_version: '>= 0.64',\n",
             recipe->is_cuda ? ", 'cpp'" : "");
  text_print(&out, "        default_options: ['buildtype=plain', 'warning_level=0'])\n\n");
  if (recipe->is_cuda) print_toolkit(&out);
  text_print(&out, "parts = []\nlibraries = []\n\n");
  for (int i = 0; i < recipe->groups.count; i++)
    if (recipe->groups.items[i].sources.count) print_group(&out, &recipe->groups.items[i]);

  print_list(&out, "link", "flags", recipe->link_flags);
  if (recipe->is_cuda) text_print(&out, "link_flags += ['-L' + cuda_libraries]\n");
  text_print(
      &out,
      "executable('" PROGRAM_NAME "', parts, link_whole: libraries, link_args: link_flags%s)\n\n"
      "# The executable looks for its weights beside itself.\n"
      "import('fs').copyfile('" PROGRAM_NAME AC_WEIGHTS_SUFFIX "')\n",
      recipe->is_cuda ? ",\n           link_language: 'cpp', build_rpath: cuda_libraries" : "");
  return text_string(&out);
}
