#!/usr/bin/env bash
# usage: check.sh FILE...    from the project's root, after build/ has its generated headers
# Fails where an Extent is treated as a plain number, which is wrong once it varies (ir/extent.h).
set -euo pipefail

found=$(clang-query -f "$(dirname "$0")/misuses.query" "$@" -- -std=c11 -w -I. -isystem build \
  -D_XOPEN_SOURCE=700 -D_DEFAULT_SOURCE '-DARENAC_VERSION=""' 2>&1 |
  sed -nE 's|^('"$PWD"'/)?(\./)?(.*): note: "(.*)" binds here$|\3: an Extent in \4|p; /error:/p' |
  { grep -vE '^ir/extent[./]' || true; } | sort -t: -k1,1 -k2,3n -u)
[[ -z $found ]] || { echo "$found" && exit 1; }
