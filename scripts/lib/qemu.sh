# shellcheck shell=bash
# What the two virtual-machine tests share.

# etcd nodes that share one emulated processor cannot keep their usual deadlines or carry the usual
# load. Overloaded, they time out, and one such timeout crashes etcd 3.4.23.
# shellcheck disable=SC2034 # used by the scripts that source this file
slow_machine=(--nodes 3 --start-timeout 10m --recovery 5m --election-timeout 4s --time 45s
    --clients 3 --rate 3 --timeout 10s)

# Builds the programs that NETSPLIT_BINARY and NETSPLIT_LAB_TESTS do not name yet, and makes both
# paths absolute.
find_programs() {
    if [[ -z ${NETSPLIT_BINARY:-} || -z ${NETSPLIT_LAB_TESTS:-} ]]; then need_rust; fi
    NETSPLIT_BINARY=${NETSPLIT_BINARY:-$(build build --bin netsplit)}
    NETSPLIT_LAB_TESTS=${NETSPLIT_LAB_TESTS:-$(build test --no-run --test lab)}
    NETSPLIT_BINARY=$(realpath -e "$NETSPLIT_BINARY")
    NETSPLIT_LAB_TESTS=$(realpath -e "$NETSPLIT_LAB_TESTS")
}

# Prints its arguments as one line of a script for the guest.
step() { echo "${*@Q}"; }

# fault_steps RUN...: prints a script that tries the faults that depend most on the kernel. RUN is the
# guest's way to type `netsplit run`. A run exits 0 only if it is valid and its faults took effect.
fault_steps() {
    local run
    run=$(step "$@" "${slow_machine[@]}" --plan -)
    # After a minute's cut, TCP waits tens of seconds to resend, and this kernel cannot cap that wait.
    cat <<SCRIPT
$run --shaper netem <<PLAN
delay 50ms
burst-loss 10%
sleep 20s
heal
wait recovery
PLAN
$run --workload set <<PLAN
sleep 15s
power-off all
restart
wait recovery
PLAN
$run <<PLAN
let old = leader
freeze old
wait write followers
resume old
wait recovery
PLAN
$run <<PLAN
let old = leader
cut old
sleep 60s
heal
wait recovery
PLAN
SCRIPT
}

# accelerator KERNEL: prints kvm if that kernel boots under KVM, else tcg (emulation).
# Inside another virtual machine /dev/kvm can open and then hang, so only a boot tells.
# With no root file system the kernel panics at once, which ends QEMU.
accelerator() {
    if timeout 5 qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none \
        -no-reboot -kernel "$1" -append panic=-1 2>/dev/null; then
        echo kvm
    else
        echo tcg
    fi
}

[[ $(uname -m) == x86_64 ]] || die "this test needs an x86-64 machine"
