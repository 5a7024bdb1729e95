#!/usr/bin/env bash
# usage: deb.sh BUILD_FOLDER
# Stages a build that was configured with --prefix=/usr, makes a .deb of it in the same folder, and
# prints its path.
set -euo pipefail
umask 022
build=$(realpath "$1")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/debian/arenac

meson install -C "$build" --quiet --strip --destdir "$root" >&2
gzip -9n "$root/usr/share/man/man1/arenac.1"
# These are linked statically, so their notices must come along.
for library in libjansson-dev libprotobuf-c-dev; do
  install -Dm644 "/usr/share/doc/$library/copyright" "$root/usr/share/doc/arenac/copyright.$library"
done
version=$("$root/usr/bin/arenac" --version | awk '{ print $2 }')
architecture=$(dpkg --print-architecture)
# dpkg-shlibdeps insists on a source package around it.
echo 'Source: arenac' >"$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O debian/arenac/usr/bin/arenac 2>/dev/null)

mkdir "$root/DEBIAN"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<TEXT
Package: arenac
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The arenac maintainers} <${DEBEMAIL:-arenac@localhost}>
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, gcc | c-compiler, libc6-dev
Suggests: g++, meson
Section: devel
Priority: optional
Description: ahead-of-time ONNX compiler for tight memory
 Compiles a model to C or CUDA that runs in one buffer of a size known at
 compile time. The offset solver is included as the library arenac-pack.
TEXT
package=$build/arenac_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
