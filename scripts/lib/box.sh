# shellcheck shell=bash
# Makes a small Debian 12 box for libvirt from Debian's packages. Needs root.

# make_box DIR: makes DIR, with debian.box, its SSH key, and the kernel and initrd that boot it.
make_box() {
    local box=$1.partial tree=$1.partial/tree
    say "making a box"
    rm -rf --one-file-system "$box"
    mkdir -p "$box"
    mmdebstrap --quiet --variant minbase \
        --include linux-image-amd64,systemd-sysv,udev,openssh-server,sudo,iproute2,zstd \
        bookworm "$tree" "$(debian_mirror)"

    # Debian's Vagrant cannot read OpenSSH's own key format.
    ssh-keygen -q -t rsa -m PEM -N '' -C vagrant -f "$box/key"
    chroot "$tree" useradd --create-home --shell /bin/bash --password '*' vagrant
    install -D -m 644 "$box/key.pub" "$tree/home/vagrant/.ssh/authorized_keys"
    echo 'vagrant ALL=(ALL) NOPASSWD: ALL' >"$tree/etc/sudoers.d/vagrant"
    echo netsplit >"$tree/etc/hostname"
    echo '127.0.0.1 localhost netsplit' >"$tree/etc/hosts"
    : >"$tree/etc/resolv.conf"
    printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\n[DHCPv4]\nClientIdentifier=mac\n' \
        >"$tree/etc/systemd/network/dhcp.network"
    quietly chroot "$tree" systemctl enable systemd-networkd
    quietly chroot "$tree" systemctl mask apt-daily.timer apt-daily-upgrade.timer

    cp -L "$tree"/{vmlinuz,initrd.img} "$box"
    quietly mke2fs -t ext4 -d "$tree" "$box/disk" 8G
    qemu-img convert -O qcow2 "$box/disk" "$box/box.img"
    echo '{"provider": "libvirt", "format": "qcow2", "virtual_size": 8}' >"$box/metadata.json"
    tar -cf "$box/debian.box" -C "$box" --remove-files metadata.json box.img
    rm -rf "$tree" "$box/disk"
    mv -T "$box" "$1"
}
