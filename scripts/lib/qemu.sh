# shellcheck shell=bash
# What the two virtual-machine tests share.

# etcd nodes that share one emulated processor cannot keep their usual deadlines.
# shellcheck disable=SC2034 # used by the scripts that source this file
slow_machine=(--nodes 3 --start-timeout 10m --recovery 5m --election-timeout 4s --time 45s)

# accelerator KERNEL: prints kvm if that kernel boots under KVM, else tcg (emulation).
# Inside another virtual machine /dev/kvm can open and then hang, so only a boot tells.
# With no root file system the kernel panics at once, which ends QEMU.
accelerator() {
    if timeout 5 nice qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none \
        -no-reboot -kernel "$1" -append panic=-1 2>/dev/null; then
        echo kvm
    else
        echo tcg
    fi
}

[[ $(uname -m) == x86_64 ]] || die "this test needs an x86-64 machine"
