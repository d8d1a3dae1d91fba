# shellcheck shell=bash
# Settings and helpers that every script sources.

set -euo pipefail
shopt -s inherit_errexit
unset CDPATH

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=$(realpath -m "${NETSPLIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/netsplit}")
export NETSPLIT_CACHE=$cache
# rustup's folder is on PATH only in a new login shell, and Debian leaves sbin off a user's PATH.
export PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin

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

# need PROGRAM[=PACKAGE]...: installs the missing programs with apt, or says what to type.
# A PROGRAM that starts with / is a file.
need() {
    local item program packages=() as_root=()
    for item; do
        program=${item%%=*}
        have "$program" || [[ $program == /* && -e $program ]] || packages+=("${item#*=}")
    done
    ((${#packages[@]})) || return 0
    have apt-get || die "install these with your package manager (Debian's names), then try again: ${packages[*]}"
    if ((EUID)); then as_root=(sudo); fi
    say "installing ${packages[*]}"
    if ! { "${as_root[@]}" apt-get -qq update &&
        quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends "${packages[@]}"; } >&2; then
        die "as root, type: apt-get install ${packages[*]}"
    fi
}

need_rust() {
    have cargo || die "cargo is not on PATH. Install Rust with rustup, then try again"
    need cc=gcc /usr/include/stdio.h=libc6-dev
}

# build CARGO-ARGS... TARGET: runs a cargo command, and prints the path of the program TARGET.
# `--test` also makes the netsplit binary, which cargo may report before or after it.
build() {
    cargo "$@" --locked --manifest-path "$root/Cargo.toml" --message-format json-render-diagnostics |
        sed -n '/"name":"'"${!#}"'"/s/.*"executable":"\([^"]*\)".*/\1/p' || die "the build failed"
}

# Sets lab_launcher to the words that give a command the right to make a lab: none, or sudo.
# The probe mounts in a child because AppArmor can allow a user namespace and deny all use of it.
find_lab_launcher() {
    lab_launcher=()
    if ((EUID)) && ! unshare --map-root-user --net --mount --pid --fork \
        mount -t proc proc /proc 2>/dev/null; then
        have sudo || die "user namespaces do not work here and there is no sudo. Run this as root"
        say "user namespaces do not work here, so using sudo"
        lab_launcher=(sudo env "PATH=$PATH" "NETSPLIT_CACHE=$cache")
    fi
}

# Sets cargo_in_lab to a cargo that builds as the caller and whose programs can make a lab.
find_cargo_in_lab() {
    local words
    find_lab_launcher
    cargo_in_lab=(cargo)
    if ((${#lab_launcher[@]})); then
        printf -v words "'''%s'''," "${lab_launcher[@]}"
        cargo_in_lab+=(--config "target.'cfg(unix)'.runner=[$words]")
    fi
}
