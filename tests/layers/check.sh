#!/usr/bin/env bash
# usage: check.sh FILE...    from the project's root
# Fails on an #include that points against the direction of dependencies in docs/architecture.md.
set -euo pipefail

awk '
BEGIN {
  # What a folder may include besides itself. A file takes the row of the deepest folder around it.
  shared = "runtime/abi runtime/formats"
  may["base"] = shared
  may["solvers"] = "base"
  may["ir"] = "base " shared
  may["frontend"] = "ir " may["ir"]
  may["passes"] = "solvers " may["frontend"]
  may["codegen"] = "ir base runtime"
  may["report"] = "frontend passes codegen " may["passes"]
  may["driver"] = may["report"]
  may["cli"] = "driver report " may["driver"]
  may["solvers/offsets"] = "" # it is installed as a library of its own

  may["runtime/abi"] = ""
  may["runtime/formats"] = "runtime/abi"
  may["runtime/cpu"] = "runtime/abi"
  may["runtime/cuda"] = "runtime/abi"
  may["runtime/emulator"] = "runtime/abi runtime/cpu runtime/cuda/engines"
  may["runtime/host"] = "runtime/cpu runtime/cuda " shared
  may["runtime/parallel"] = "runtime/host runtime/emulator " may["runtime/host"]
  may["runtime/exe"] = "runtime/host runtime/emulator " may["runtime/host"]
}

function lies_in(path, folder) { return index(path, folder "/") == 1 }

function layer_of(path,    folder, deepest) {
  for (folder in may) if (lies_in(path, folder) && length(folder) > length(deepest)) deepest = folder
  return deepest
}

function allows(layer, header,    folders, i) {
  for (i = split(layer " " may[layer], folders); i > 0; i--) if (lies_in(header, folders[i])) return 1
  return 0
}

/^[ \t]*#[ \t]*include "/ && (layer = layer_of(FILENAME)) != "" {
  split($0, parts, "\"")
  if (allows(layer, parts[2])) next
  printf "%s:%d: %s/ may not include %s\n", FILENAME, FNR, layer, parts[2]
  failed = 1
}

END { exit failed }
' "$@" </dev/null
