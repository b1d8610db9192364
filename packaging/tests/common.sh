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
