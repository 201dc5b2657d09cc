#!/bin/sh
# archive.sh OUT VERSION PROGRAMS... packs each folder of programs, named OS-ARCH,
# into a release's archive in OUT, and writes their checksums. `make dist` calls it.
set -eu
mkdir -p "$1"
out=$(cd "$1" && pwd)
version=$2
shift 2
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022

# notices OS ARCH prints the licences of the modules that are linked in, as those require.
notices() {
	modules=$(GOOS=$1 GOARCH=$2 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/...)
	printf '%s\ngo %s\n' "$modules" "$(go env GOROOT)" | sort -u | while read -r module dir; do
		for file in "$dir"/LICEN[CS]E* "$dir"/NOTICE* "$dir"/COPYING*; do
			if [ -n "$module" ] && [ -f "$file" ]; then
				printf '\n==== %s\n\n' "$module"
				cat "$file"
			fi
		done
	done
}

rm -f "$out"/sandyard-*.tar.gz
for programs; do
	platform=${programs##*/}
	name=sandyard-$version-$platform
	root=$stage/$name
	mkdir -p "$root/deploy/nats" "$root/deploy/kubernetes" "$root/examples"
	cp -R "$programs" "$root/bin"
	cp -R README.md LICENSE docs "$root"
	cp -R deploy/apparmor deploy/image deploy/systemd "$root/deploy"
	# By name: a fleet's keys may lie beside these.
	cp deploy/nats/*.conf deploy/nats/compose.yaml "$root/deploy/nats"
	cp deploy/kubernetes/*.yaml "$root/deploy/kubernetes"
	cp examples/demo.sh "$root/examples"
	notices "${platform%-*}" "${platform#*-}" >"$root/NOTICES"
	chmod -R a+rX "$root"
	tar -C "$stage" --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$name"
done

cd "$out"
if command -v sha256sum >/dev/null; then
	sha256sum sandyard-*.tar.gz
else
	shasum -a 256 sandyard-*.tar.gz
fi >SHA256SUMS
cat SHA256SUMS
