#!/bin/sh
# A tour of Sandyard, on a local fleet of its own that it removes afterwards.
# Each step checks its exit status, so the tour is a test too.
set -eu

PATH="${SANDYARD_BIN:-$(cd "$(dirname "$0")/../bin" && pwd)}:$PATH"
SANDYARD_HOME=$(mktemp -d)
SANDYARD_CONFIG=$SANDYARD_HOME/config.yaml
export SANDYARD_HOME SANDYARD_CONFIG
unset SANDYARD_CREDS
trap 'worker stop 2>/dev/null; rm -rf "$SANDYARD_HOME"' EXIT
trap 'exit 130' INT TERM

# A sandbox sees the host's /usr. A Python that lives elsewhere has to be shared with it.
if [ -x /usr/bin/python3 ] || [ -x /usr/local/bin/python3 ]; then
	echo 'profiles: {default: {}}' >"$SANDYARD_CONFIG"
elif prefix=$(python3 -c 'import sys; print(sys.base_prefix)'); then
	echo "profiles: {default: {path: ['$prefix/bin'], policy: {fs_allow_read: ['$prefix']}}}" >"$SANDYARD_CONFIG"
else
	echo "demo: install Python 3 first, for example with: apt-get install python3" >&2
	exit 1
fi

# step TITLE STATUS COMMAND... runs a command that must end with that status.
step() {
	printf '\n== %s\n' "$1"
	want=$2
	shift 2
	got=0
	"$@" 2>&1 || got=$?
	echo "(exit status $got)"
	if [ "$got" != "$want" ]; then
		echo "demo: that should have ended with status $want" >&2
		exit 1
	fi
}

step "Python, signed, queued and run in a sandbox" 0 submit code '
import getpass, os, socket
print("user:      ", getpass.getuser())
print("directory: ", os.getcwd())
print("homes:     ", os.listdir("/home"))
print("interfaces:", [name for _, name in socket.if_nameindex()])
open("answer.txt", "w").write(f"{6 * 7}\n")'

step "The session keeps its files" 0 submit run -- 'cat answer.txt'

step "A denial: this profile permits no installs" 125 submit install -- requests

step "A timeout: the job is killed, and its output kept" 124 submit run --timeout 1s -- 'echo working; sleep 60'

printf '\nNow try: bin/submit run -- "uname -a"\n'
