#!/bin/sh
# Build the RPM from this checkout: build-rpm.sh DIRECTORY [RPMBUILD OPTION...]
# PYTHON is the interpreter that the package will run on. It needs pip.
set -eu
mkdir -p "${1:?usage: build-rpm.sh DIRECTORY [RPMBUILD OPTION...]}"
out=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
# The package links to the interpreter itself, so look behind a version manager's shim.
python=$("${PYTHON:-/usr/bin/python3}" -c 'import sys; print(sys.executable)')
command -v rpmbuild > /dev/null || { echo "build-rpm.sh: install rpm-build" >&2; exit 1; }
version=$(sed -n 's/^Version: *//p' packaging/slackwater.spec)
top=$(mktemp -d)
trap 'rm -rf "$top"' EXIT
mkdir "$top/SOURCES"

# Only these two steps use the network.
"$python" -m pip download -q --no-deps --only-binary :all: --require-hashes \
    -r requirements-extras.lock -d "$top/wheels"
"$python" -m pip wheel -q --no-deps -w "$top/wheels" .

tar -cf "$top/SOURCES/slackwater-wheels-$version.tar" -C "$top" wheels
tar -czf "$top/SOURCES/slackwater-$version.tar.gz" --transform "s,^,slackwater-$version/," \
    LICENSE README.md CHANGELOG.md config.example.json docs packaging/completion.py systemd
rpmbuild -bb --quiet --define "_topdir $top" --define "python $python" "$@" packaging/slackwater.spec
cp -v "$top"/RPMS/*/*.rpm "$out"
