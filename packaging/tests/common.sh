#!/bin/bash
# Sourced by each test here.
set -euo pipefail

fail() {
	echo "$0: $*" >&2
	exit 1
}

# Reads all of its input, and shows it if no line matches.
expect() {
	local text
	text=$(cat)
	grep -qE -- "$1" <<<"$text" || fail "expected '$1' in:"$'\n'"$text"
}

# Takes the arguments of `docker run`. The container gets this machine's Rust, as Debian's is too old.
run_with_rust() {
	test-cluster/docker/run-sandboxed --volume "$(rustc --print sysroot):/opt/rust:ro" \
		--env PATH=/opt/rust/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
}
