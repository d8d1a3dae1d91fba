# shellcheck shell=bash
# Makes a likeness of Debian 12's `generic` cloud image from Debian's packages. Needs root.
#
# It follows config_space/12 of Debian's debian-cloud-images in what decides a first boot: the
# partitions, GRUB and its serial console, the kernel, cloud-init, netplan and the growth of the disk.
# Like the real one, it has no user, host key, machine ID or network settings. It has no UEFI loader,
# editors or manuals, and nothing in it looks for a server outside the machine.

image_packages=(
    linux-image-amd64 grub-pc-bin grub-common init udev zstd apparmor polkitd libpam-systemd sudo
    cloud-init cloud-guest-utils cloud-initramfs-growroot openssh-server ssh-import-id
    netplan.io systemd-resolved libnss-myhostname netbase iptables ca-certificates curl
)
root_partition=6f1c2a9e-3d54-4b7a-9c10-5e8d7b2f4a01
# In sectors of 512 bytes.
grub_start=2048 root_start=262144 root_size=6027264

configure_image() {
    local tree=$1 release
    release=$(ls "$tree/lib/modules")
    echo "PARTUUID=$root_partition / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1" >"$tree/etc/fstab"
    echo LANG=C.UTF-8 >"$tree/etc/default/locale"
    # With two sources to choose from, cloud-init must still find its disk by the label.
    echo 'datasource_list: [NoCloud, ConfigDrive]' >"$tree/etc/cloud/cloud.cfg.d/local-sources.cfg"
    quietly chroot "$tree" systemctl enable systemd-networkd systemd-resolved
    quietly chroot "$tree" systemctl mask apt-daily.timer apt-daily-upgrade.timer
    ln -sf /run/systemd/resolve/resolv.conf "$tree/etc/resolv.conf"
    rm -f "$tree"/etc/ssh/ssh_host_* "$tree/var/lib/dbus/machine-id"
    truncate --size 0 "$tree"/etc/{hostname,machine-id}
    install -D -m 644 /dev/stdin "$tree/boot/grub/grub.cfg" <<CONF
serial --speed=115200
terminal_output console serial
linux /boot/vmlinuz-$release root=PARTUUID=$root_partition ro console=tty0 console=ttyS0,115200 earlyprintk=ttyS0,115200 consoleblank=0
initrd /boot/initrd.img-$release
boot
CONF
}

# write_sector_number DISK OFFSET NUMBER: a number below 65536, with its low byte first.
write_sector_number() {
    printf '%b' "$(printf '\\x%02x\\x%02x' $(($3 % 256)) $(($3 / 256)))" |
        dd "of=$1" bs=1 "seek=$2" conv=notrunc status=none
}

# grub-install wants a block device, and a container has none to spare, so this does its work on a file.
install_grub() {
    local tree=$1 disk=$2
    chroot "$tree" grub-mkimage --format i386-pc --prefix '(,gpt1)/boot/grub' --output /core.img \
        biosdisk part_gpt ext2 normal serial terminal linux boot
    dd "if=$tree/core.img" "of=$disk" "seek=$grub_start" conv=notrunc status=none
    dd "if=$tree/usr/lib/grub/i386-pc/boot.img" "of=$disk" bs=440 count=1 conv=notrunc status=none
    # The boot sector names GRUB's first sector, which names the rest.
    write_sector_number "$disk" $((0x5c)) "$grub_start"
    write_sector_number "$disk" $((grub_start * 512 + 0x1f4)) $((grub_start + 1))
}

# make_cloud_image DIR: makes DIR, laid out like the folder on Debian's server. It also has the
# image's kernel, as vmlinuz.
make_cloud_image() {
    local folder=$1.partial tree=$1.partial/tree disk=$1.partial/disk.raw
    local name=debian-12-generic-amd64.tar.xz
    say "making a cloud image"
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    mmdebstrap --quiet --variant minbase --include "${image_packages[*]}" bookworm "$tree" "$(debian_mirror)"
    configure_image "$tree"

    truncate --size 3G "$disk"
    sfdisk --quiet "$disk" <<TABLE
label: gpt
${disk}14: start=$grub_start, size=6144, type="BIOS boot"
${disk}15: start=8192, size=253952, type="EFI System"
${disk}1: start=$root_start, size=$root_size, type="Linux root (x86-64)", uuid=$root_partition
TABLE
    quietly mke2fs -t ext4 -d "$tree" -E "offset=$((root_start * 512)),nodiscard" "$disk" $((root_size / 2))k
    install_grub "$tree" "$disk"

    cp "$tree"/boot/vmlinuz-* "$folder/vmlinuz"
    # Despite its name it is not compressed, which would take minutes. test-vagrant-box covers that.
    tar -cSf "$folder/$name" -C "$folder" --remove-files disk.raw
    (cd "$folder" && sha512sum "$name" >SHA512SUMS)
    rm -rf --one-file-system "$tree"
    mv -T "$folder" "$1"
}
