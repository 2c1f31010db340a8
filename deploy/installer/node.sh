#!/bin/sh
# Usage: node.sh apply CONFIG RESTART_COMMAND PROFILE... | tidy | remove | remove-when-idle
#
# The installer's half that runs on the node, in its namespaces, under the release's own busybox.
# It knows nothing of Kubernetes. In /opt/runmoat:
#
#   releases/ID/      never changes, and stays for as long as a process runs from it
#   current           -> the release that containerd calls
#   bin/runmoat[-P]   -> current/runmoat; these are the paths in containerd's configuration
#   profiles/HASH/    one version of the ConfigMap; the installer leaves the next in profiles/new
#   profiles/current  -> the one in force; /etc/runmoat/profiles has a link to each of its files
#   config            the path of containerd's configuration, if runmoat is not to find it
#   proven            the profiles whose handlers last passed doctor
#
# `apply` exits with 0 if the node is ready, with 3 if it refused the change and is ready as it was
# before, and otherwise with 1.
set -u
umask 022

home=/opt/runmoat
release=$home/releases/$(basename "$(dirname "$(realpath "$0")")")
etc=/etc/runmoat/profiles
rotation=/etc/logrotate.d/runmoat-node
runmoat=$home/bin/runmoat
export PATH="$release/applets:$release/bundled:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"

say() { echo "runmoat node: $*" >&2; }
refuse() { say "$@" && return 1; }

# point LINK TARGET, with no moment at which LINK is missing.
point() { ln -sfn "$2" "$1.new" && mv -fT "$1.new" "$1"; }

# engine VERB FLAG...
engine() {
    config=$(cat "$home/config")
    "$runmoat" "$@" containerd ${config:+--config "$config"}
}

# `install` would make a file that containerd does not read.
check_config() {
    config=$(cat "$home/config")
    [ -z "$config" ] || [ -e "$config" ] || refuse "containerd.config names $config, which this node lacks"
}

is_ours() { [ "$(readlink "$etc/$1")" = "$home/profiles/current/$1" ]; }

# check_new PROFILE...: has the new release judge the host and the profiles as they would be, in a
# mount namespace where they already are.
check_new() {
    trial=$home/profiles/trial
    rm -rf "$trial" && mkdir -p "$trial" "$etc" || return
    for file in "$etc"/*.json; do
        [ ! -e "$file" ] || is_ours "${file##*/}" || cp -pL "$file" "$trial/" || return
    done
    for file in "$home"/profiles/new/* "$home"/profiles/new/.[!.]*; do
        [ -e "$file" ] || continue
        name=${file##*/}
        [ "$name" != "${name%.json}" ] || refuse "the ConfigMap's key $name is not NAME.json" || return
        [ ! -e "$trial/$name" ] || refuse "$etc/$name is the node's own: remove one of the two" || return
        cp "$file" "$trial/" || return
        set -- "$@" "${name%.json}"
    done
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare -m --propagation private sh -c '
        mount -o bind "$1" "$2" && shift 2 && "$0" profile check -- "$@" >/dev/null || exit
        # Only the host and the profiles, since the entries are made next.
        ! "$0" doctor containerd --no-probe --config /nonexistent | grep -A1 "^  FAIL" |
            sed "/^  FAIL  entry/,\$d" | grep . >&2
    ' "$release/runmoat" "$trial" "$etc" "$@"
}

# switch_to RELEASE PROFILES. A link that leads nowhere for a moment fails closed, where a missing
# one could select the shipped profile of that name.
switch_to() {
    point "$home/current" "$1" || return
    for file in "$home/profiles/$2"/*.json; do
        name=${file##*/}
        [ ! -e "$file" ] || is_ours "$name" || point "$etc/$name" "$home/profiles/current/$name" || return
    done
    point "$home/profiles/current" "$2" || return
    for file in "$etc"/*.json; do
        if is_ours "${file##*/}" && [ ! -e "$file" ]; then rm "$file"; fi
    done
}

switch_to_new() {
    hash=$(cd "$home/profiles/new" && find . -type f -exec sha256sum {} + | sort | sha256sum | cut -c1-12)
    [ -d "$home/profiles/$hash" ] || mv "$home/profiles/new" "$home/profiles/$hash" || return
    switch_to "releases/${release##*/}" "$hash"
}

restart_containerd() {
    say "restarting containerd, which leaves its containers running"
    if [ -n "$restart_command" ]; then
        sh -c "$restart_command" 9>&-
        return
    fi
    for unit in k3s k3s-agent rke2-server rke2-agent containerd; do
        if systemctl is-active --quiet "$unit"; then
            systemctl restart "$unit"
            return
        fi
    done
    refuse "systemd runs no containerd that is known here: set containerd.restartCommand"
}

is_stale() { engine doctor --no-probe | grep -q 'has changed since containerd started'; }

add_handlers() {
    mkdir -p "$home/bin" && point "$runmoat" ../current/runmoat || return
    for profile; do
        [ "$profile" = default ] || point "$runmoat-$profile" ../current/runmoat || return
        said=$(engine install --links "$home/bin" --profile "$profile") || return
        if echo "$said" | grep ^Wrote >&2; then : >"$home/restart-due"; fi
    done
    # A change of somebody else's is no reason to restart it.
    if [ -e "$home/restart-due" ] && is_stale; then
        # Once for each change, even if it does not help.
        [ -s "$home/restart-due" ] || { restart_containerd && echo tried >"$home/restart-due"; } || return
        ! is_stale || refuse "containerd has yet to be restarted" || return
    fi
    rm -f "$home/restart-due"
}

prove() {
    for profile; do
        report=$(engine doctor --profile "$profile")
        status=$?
        echo "$report" | grep -E '^  (FAIL|warn) |^ +Fix: ' >&2
        [ $status = 0 ] || refuse "doctor fails the handler for $profile" || return
    done
}

add_rotation() {
    [ -d "${rotation%/*}" ] && [ ! -e "${rotation%/*}/runmoat" ] || return 0
    sed "s|/usr/bin/runmoat|$runmoat|" "$release/logrotate.conf" >"$rotation"
}

apply() {
    old_config=$(cat "$home/config" 2>/dev/null)
    echo "$1" >"$home/config"
    restart_command=$2
    shift 2
    rm -f "$home/removal-due"
    old_release=$(readlink "$home/current")
    old_profiles=$(readlink "$home/profiles/current")
    if check_config && check_new "$@" && switch_to_new && add_handlers "$@" && prove "$@"; then
        echo "$*" >"$home/proven"
        add_rotation
        say "${release##*/} is ready, with: $*"
        return 0
    fi
    [ -s "$home/proven" ] || return 1
    say "the change is refused, and the earlier release and profiles stay in force"
    echo "$old_config" >"$home/config"
    # shellcheck disable=SC2046 # A profile's name is one word.
    switch_to "$old_release" "$old_profiles" && prove $(cat "$home/proven") && return 3
    return 1
}

# For a process with another root, a path starts at the mount that holds the program.
programs_in_use() { stat -c %N /proc/[0-9]*/exe 2>/dev/null; }

tidy() {
    in_use=$(programs_in_use)
    for old in "$home"/releases/*; do
        case "$in_use $(realpath "$home/current")/" in
        *"/releases/${old##*/}/"*) ;;
        *) rm -rf "$old" && say "removed the release ${old##*/}, which nothing runs any more" ;;
        esac
    done
    for old in "$home"/profiles/*; do
        [ "$(realpath "$old")" = "$(realpath "$home/profiles/current")" ] || rm -rf "$old"
    done
}

# A container that has ended still needs runmoat for its `delete`.
is_idle() {
    containers=$("$release/runmoat" list --all --quiet) && [ -z "$containers" ] &&
        ! programs_in_use | grep -q '/releases/[^/]*/runmoat'
}

# containerd is not restarted: the handlers that it remembers now lead nowhere.
remove_now() {
    if [ -e "$runmoat" ]; then
        for link in "$home"/bin/runmoat*; do
            profile=${link#"$runmoat"}
            profile=${profile#-}
            engine uninstall --profile "${profile:-default}" >/dev/null || return
        done
    fi
    for file in "$etc"/*.json; do
        if is_ours "${file##*/}"; then rm "$file"; fi
    done
    say "removing runmoat from this node; the audit log stays"
    exec "$release/busybox" rm -rf "$rotation" "$home"
}

remove() {
    if is_idle; then
        remove_now
        return
    fi
    touch "$home/removal-due"
    if [ -d /run/systemd/system ] && { systemctl is-active --quiet runmoat-removal ||
        systemd-run --quiet --collect --unit=runmoat-removal "$release/busybox" sh "$0" remove-when-idle; }; then
        say "sandboxes still run here, so runmoat-removal.service will remove runmoat after the last"
    else
        say "sandboxes still run here, so runmoat stays. Afterwards, run: $release/busybox sh $0 remove"
    fi
}

# A new `apply` calls it off.
remove_when_idle() {
    while [ -e "$home/removal-due" ]; do
        if is_idle; then remove_now; fi
        flock -u 9 && sleep 10 && flock 9 || return
    done
}

# Whoever can open it can hold it.
(umask 077 && : >>"$home/lock") && exec 9<"$home/lock" && flock 9 || exit
case ${1:-} in
apply | tidy | remove) "$@" ;;
remove-when-idle) remove_when_idle ;;
*) refuse "usage: node.sh apply CONFIG RESTART_COMMAND PROFILE... | tidy | remove | remove-when-idle" ;;
esac
