#!/usr/bin/env bash
# Installs arenac as its users do, from a clone of the last commit: once with meson, moved elsewhere
# afterwards, once as a .deb, and once with pip. With the clone gone, each must compile and run the
# demo model. pip takes the wheel, or with --git the clone's URL.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
quickly=-O0 # the compiler is built more than once, and its speed is not what is checked
as_root=()
((EUID == 0)) || as_root=(sudo)
if dpkg-query -Wf '${db:Status-Status}' arenac 2>/dev/null | grep -qx installed; then
  echo "This would replace the arenac package that is installed. Remove that first." >&2
  exit 1
fi
trap 'rm -rf "$scratch"; "${as_root[@]}" dpkg --purge arenac >/dev/null 2>&1' EXIT

completions() {
  COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
  _arenac
  echo "${COMPREPLY[*]}"
}

check_installation() {
  local prefix=$1 digits=$1/share/doc/arenac/models/digits pc
  echo "Checking $prefix/bin/arenac"
  mkdir -p "$scratch/work" && cd "$scratch/work"
  "$prefix/bin/arenac" compile "$digits/model.onnx" -o digits
  ./digits --data "$digits/samples" --check --memory >/dev/null
  "$prefix/bin/arenac" compile "$digits/model.onnx" --emit lib -o library
  "$prefix/bin/arenac" plan "$digits/model.onnx" --html plan.html >/dev/null

  [[ $(zcat -f "$prefix"/share/man/man1/arenac.1*) == *'\-\-max\-arena'* ]]
  # shellcheck source=/dev/null
  source "$prefix/share/bash-completion/completions/arenac"
  [[ $(completions arenac plan --max) == --max-arena ]]
  [[ $(completions arenac run --target cu) == cuda ]]

  pc=$(find "$prefix/lib" -maxdepth 3 -name arenac-pack.pc)
  read -ra flags < <(pkg-config --define-variable=prefix="$prefix" --cflags --libs "$pc")
  cc "$checkout/tests/install/use_packer.c" "${flags[@]}" -o use_packer
  LD_LIBRARY_PATH=$(dirname "$(dirname "$pc")") ./use_packer
  cd / && rm -rf "$scratch/work"
}

install_with_pip() {
  /usr/bin/python3 -m venv "$scratch/python"
  CFLAGS=$quickly "$scratch/python/bin/pip" install -q "$1"
}

check_python() {
  local digits=$scratch/moved/share/doc/arenac/models/digits
  echo "Checking $scratch/python/bin/arenac, and the package"
  export PATH=$scratch/python/bin:$PATH
  [[ $(command -v arenac) == "$scratch/python/bin/arenac" ]]
  arenac run "$digits/model.onnx" -- --data "$digits/samples" --check --memory >/dev/null
  python -I "$checkout/tests/install/use_package.py" "$digits" "$scratch/builds"
}

git clone -q "file://$checkout" "$scratch/clone"
package=$(CFLAGS=$quickly "$scratch/clone/dev" package | tail -n 1)
mv "$package" "$scratch/arenac.deb"
wheel=$(echo "$(dirname "$package")"/arenac-*.whl)
if [[ ${1:-} == --git ]]; then install_with_pip "git+file://$scratch/clone"; else install_with_pip "$wheel"; fi
meson install -C "$(dirname "$package")" --quiet --destdir "$scratch/installed"
mv "$scratch/installed/usr" "$scratch/moved"
rm -rf "$scratch/clone"

check_installation "$scratch/moved"
# Minimal systems tell dpkg to leave out documents, and the demo model is among them.
"${as_root[@]}" dpkg --path-include='/usr/share/*' --install "$scratch/arenac.deb" >/dev/null
check_installation /usr
check_python
echo "All three installations work."
