// The static library has the plain name in both, since it needs no search path as the program runs.
#include "driver/package.h"

#include "base/text.h"
#include "runtime/formats/weights_format.h"

#include <string.h>

// What differs between a finished library and a source folder, as one tool's file spells it.
typedef struct {
  const char *library, *weights_file;
  const char *include, *links;
} Facts;

static const char *join_escaped(Context *cx, Words words, const char *separator,
                                const char *special) {
  Text text = text_new(cx);
  for (int i = 0; i < words.count; i++) {
    if (i) text_print(&text, "%s", separator);
    for (const char *at = words.items[i]; *at; at++)
      text_print(&text, strchr(special, *at) ? "\\%c" : "%c", *at);
  }
  return text_string(&text);
}

static const char *pkg_config_text(Context *cx, const Facts *facts, const char *libs) {
  return pool_format(cx,
                     PACKAGE_MARK "\n"
                                  "libdir=${pcfiledir}\n"
                                  "includedir=%s\n"
                                  "weights=${libdir}/%s\n\n"
                                  "Name: %s\n"
                                  "Description: A model that arenac compiled\n"
                                  "Version: 0\n"
                                  "Cflags: -I${includedir}\n"
                                  "Libs: %s\n",
                     facts->include, facts->weights_file, facts->library, libs);
}

static void print_cmake_target(Text *out, const Facts *facts, bool is_static) {
  const char *name = facts->library,
             *target = pool_format(out->cx, "%s::%s", name, is_static ? "static" : "shared");
  text_print(out, "  add_library(%s %s IMPORTED)\n", target, is_static ? "STATIC" : "SHARED");
  text_print(out, "  set_target_properties(%s PROPERTIES\n", target);
  text_print(out, "    IMPORTED_LOCATION \"${CMAKE_CURRENT_LIST_DIR}/lib%s.%s\"\n", name,
             is_static ? "a" : "so");
  if (is_static)
    text_print(out, "    INTERFACE_LINK_LIBRARIES \"%s\"\n", facts->links);
  else
    text_print(out, "    IMPORTED_SONAME lib%s.so\n", name);
  text_print(out, "    INTERFACE_INCLUDE_DIRECTORIES \"%s\")\n", facts->include);
}

static const char *cmake_text(Context *cx, const Facts *facts) {
  const char *name = facts->library;
  Text out = text_new(cx);
  text_print(&out, PACKAGE_MARK "\nset(%s_WEIGHTS \"${CMAKE_CURRENT_LIST_DIR}/%s\")\n", name,
             facts->weights_file);
  text_print(&out, "if(NOT TARGET %s::static)\n", name);
  print_cmake_target(&out, facts, true);
  print_cmake_target(&out, facts, false);
  text_print(&out, "  if(NOT TARGET %s::%s)\n", name, name); // it may be called "shared"
  text_print(&out, "    add_library(%s::%s ALIAS %s::static)\n  endif()\nendif()\n", name, name,
             name);
  return text_string(&out);
}

static PackageFiles files_of(Context *cx, const Facts *pkg_config, const Facts *cmake) {
  const char *name = cmake->library;
  const char *archive = pool_format(cx, "-L${libdir} -l:lib%s.a %s", name, pkg_config->links),
             *shared = pool_format(cx, "-L${libdir} -l%s", name);
  PackageFiles files = {0};
  PUSH(cx, &files,
       (PackageFile){pool_format(cx, "%s.pc", name), pkg_config_text(cx, pkg_config, archive)});
  PUSH(cx, &files,
       (PackageFile){pool_format(cx, "%s-shared.pc", name),
                     pkg_config_text(cx, pkg_config, shared)});
  PUSH(cx, &files, (PackageFile){pool_format(cx, "%sConfig.cmake", name), cmake_text(cx, cmake)});
  return files;
}

PackageFiles package_files(Context *cx, const char *library, Words links) {
  const char *weights = pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, library);
  return files_of(
      cx, &(Facts){library, weights, "${pcfiledir}", join_escaped(cx, links, " ", " \t\\'\"#")},
      &(Facts){library, weights, "${CMAKE_CURRENT_LIST_DIR}",
               join_escaped(cx, links, ";", "\\\"$;")});
}

PackageFiles package_templates(Context *cx, const char *library, const char *weights_file) {
  const PackageFiles files =
      files_of(cx, &(Facts){library, weights_file, "@PKG_CONFIG_INCLUDE@", "@PKG_CONFIG_LINKS@"},
               &(Facts){library, weights_file, "@CMAKE_INCLUDE@", "@CMAKE_LINKS@"});
  for (int i = 0; i < files.count; i++)
    files.items[i].name = pool_format(cx, "%s" TEMPLATE_SUFFIX, files.items[i].name);
  return files;
}
