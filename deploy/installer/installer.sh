#!/bin/sh
# Usage: installer run PROFILE... | retire
#
# The installer's half that stays in its pod. `run` is the DaemonSet's: it hands the image's release
# and the ConfigMap's profiles to node.sh, and labels the node with the outcome. `retire` is the
# chart's hook before removal. The chart sets the variables in capitals that are not set here.
set -u
umask 022

home=/opt/runmoat
host=/host # the node's $home
release=$(realpath "$home/current")
account=/var/run/secrets/kubernetes.io/serviceaccount
daemon_set=/apis/apps/v1/namespaces/${NAMESPACE:?}/daemonsets/${DAEMON_SET:?}

TICK=2          # seconds between looks at the ConfigMap
CHORE_TICKS=15  # between new metrics, and between tries on a node that is not ready
RETIRE_TICKS=90 # how long `retire` waits for the nodes

say() { echo "runmoat installer: $*" >&2; }

# api PATH [MERGE PATCH]. Everyone on the node can read a command line, so the token is not on it.
api() {
    case $KUBERNETES_SERVICE_HOST in
    *:*) server="[$KUBERNETES_SERVICE_HOST]" ;;
    *) server=$KUBERNETES_SERVICE_HOST ;;
    esac
    url=https://$server:$KUBERNETES_SERVICE_PORT$1
    shift
    [ $# = 0 ] || set -- -X PATCH -H 'Content-Type: application/merge-patch+json' -d "$1"
    sed 's/^/Authorization: Bearer /' "$account/token" |
        curl -fsS --max-time 20 --retry 2 --cacert "$account/ca.crt" -H @- "$@" "$url"
}

# set_label '"true"'|null
set_label() { api "/api/v1/nodes/$NODE" "{\"metadata\": {\"labels\": {\"runmoat-ready\": $1}}}" >/dev/null; }

on_node() { env -i /bin/nsenter -t 1 -m -n -u -i -- "$@"; }
node_sh() { on_node "$release/busybox" sh "$release/node.sh" "$@"; }

copy_release() {
    target=$host/releases/${release##*/}
    [ ! -d "$target" ] || return 0
    rm -rf "$host/partial" && mkdir -p "$host/releases" && cp -a "$release" "$host/partial" &&
        sync -f "$host/partial" && mv "$host/partial" "$target"
}

# kubelet replaces ..data in one step, so this is one version of the ConfigMap.
copy_profiles() {
    rm -rf "$host/profiles/new" && mkdir -p "$host/profiles" &&
        cp -rL "/profiles/$1" "$host/profiles/new" && chmod 755 "$host/profiles/new"
}

# Sets `outcome` as node.sh exits. The pod is ready only if the node has what the chart says.
converge() {
    version=$(readlink /profiles/..data)
    copy_release && copy_profiles "$version" && node_sh apply "$CONTAINERD_CONFIG" "$RESTART_COMMAND" "$@"
    outcome=$?
    case $outcome in
    0 | 3) set_label '"true"' || outcome=1 ;;
    *) outcome=1 && set_label null ;;
    esac
    if [ $outcome = 0 ]; then touch /state/ready; else rm -f /state/ready; fi
    [ $outcome != 1 ] || say "$NODE is not ready, for the reason above; trying again shortly"
}

write_metrics() {
    {
        [ ! -e "$host/proven" ] || on_node "$home/bin/runmoat" metrics || return
        echo '# HELP runmoat_node_ready Whether the node passed doctor.'
        echo '# TYPE runmoat_node_ready gauge'
        echo "runmoat_node_ready $((outcome != 1))"
        echo '# HELP runmoat_node_up_to_date Whether it has the release and the profiles of the chart.'
        echo '# TYPE runmoat_node_up_to_date gauge'
        echo "runmoat_node_up_to_date $((outcome == 0))"
    } >/metrics/new && mv /metrics/new /metrics/metrics.txt
}

# Only a clear answer counts: a pod also ends for an upgrade, an eviction or a reboot.
is_unwanted() {
    wanted=$(api "$daemon_set" | jq -ce '.spec.template.spec.nodeSelector // {}') &&
        labels=$(api "/api/v1/nodes/$NODE" | jq -ce .metadata.labels) &&
        [ "$(jq -n --argjson wanted "$wanted" --argjson labels "$labels" '$labels + $wanted != $labels')" = true ]
}

leave() {
    if is_unwanted; then
        say "the chart no longer selects $NODE"
        set_label null && copy_release && node_sh remove
    fi
    exit
}

run() {
    trap leave TERM
    rm -f /state/ready
    version='' ticks=0
    while :; do
        if [ "$(readlink /profiles/..data)" != "$version" ] || { [ $ticks = 0 ] && [ "$outcome" = 1 ]; }; then
            converge "$@"
            ticks=0
        fi
        if [ $ticks = 0 ]; then
            write_metrics
            [ "$outcome" != 0 ] || node_sh tidy
        fi
        ticks=$(((ticks + 1) % CHORE_TICKS))
        sleep $TICK &
        wait $!
    done
}

# Helm would delete the pods' permissions with the pods. So first the DaemonSet is made to select no
# node, and each pod leaves as it does when its node loses the label.
retire() {
    api "$daemon_set" '{"spec": {"template": {"spec": {"nodeSelector": {"runmoat-retired": "true"}}}}}' >/dev/null || exit
    pods="/api/v1/namespaces/$NAMESPACE/pods?labelSelector=runmoat-installer%3D$DAEMON_SET"
    for _ in $(seq $RETIRE_TICKS); do
        left=$(api "$pods" | jq -re '[.items[].spec.nodeName] | join(" ")') && [ -z "$left" ] && exit
        sleep $TICK
    done
    say "these nodes did not answer, and keep runmoat: $left"
}

case ${1:-} in
run | retire) "$@" ;;
*) say "usage: installer run PROFILE... | retire" && exit 2 ;;
esac
