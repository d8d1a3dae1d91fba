# shellcheck shell=bash
# Settings and helpers that every script sources.

set -euo pipefail
shopt -s inherit_errexit
unset CDPATH

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=$(realpath -m "${NETSPLIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/netsplit}")
export NETSPLIT_CACHE=$cache

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

# 255 is netsplit's code for a failure of the tool or the machine; 1 would read as a violation.
die() {
    say "$@"
    exit 255
}

have() { command -v "$1" >/dev/null; }

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        return 1
    }
}

obtain() { "$root/scripts/obtain" "$@"; }
