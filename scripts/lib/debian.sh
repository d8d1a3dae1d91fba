# shellcheck shell=bash
# Downloads Debian's signed packages without root and without touching the machine's apt state.

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints the Debian mirror that this machine uses, or nothing.
debian_mirror() {
    if [[ -n ${NETSPLIT_DEBIAN_MIRROR:-} ]]; then
        echo "$NETSPLIT_DEBIAN_MIRROR"
        return
    fi
    # shellcheck disable=SC2016 # apt expands these
    {
        apt-get indextargets --format '$(REPO_URI)' 'Label: Debian'
        # Before the first `apt-get update` no source has a label, so go by the address.
        apt-get indextargets --format '$(REPO_URI)' --no-release-info 'Component: main' |
            grep -E '/debian(\.list)?/?$' || true
    } | sed -n 1p
}

# unpack_debian SUITE DIR PACKAGE...: unpacks the packages, without their dependencies, into DIR/root.
unpack_debian() {
    local suite=$1 dir=$2 deb
    shift 2
    if ! have apt-get || [[ ! -r $debian_keyring || -z $(debian_mirror) ]]; then
        say "cannot use Debian's packages: that takes apt, Debian's keyring and a Debian mirror"
        return 1
    fi
    mkdir -p "$dir"/{lists/partial,cache,sources.d,debs,root} || return
    echo "deb [signed-by=$debian_keyring] $(debian_mirror) $suite main" >"$dir/sources.list"
    # The machine's proxy settings stay in force. Its hooks, which need root, do not.
    cat >"$dir/apt.conf" <<CONF
#clear APT::Update;
Dir::Etc::SourceList "$dir/sources.list";
Dir::Etc::SourceParts "$dir/sources.d";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "$dir/sources.d";
Dir::State::Lists "$dir/lists";
Dir::State::status "/dev/null";
Dir::Cache "$dir/cache";
APT::Default-Release "";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled "false";
CONF
    quietly apt-get -c "$dir/apt.conf" update --error-on=any || return
    (cd "$dir/debs" && quietly apt-get -c "$dir/apt.conf" download "$@") || return
    for deb in "$dir"/debs/*.deb; do
        dpkg-deb --extract "$deb" "$dir/root" || return
    done
}
