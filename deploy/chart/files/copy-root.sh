#!/bin/sh
# Usage: copy-root.sh IMAGE UID
#
# Runs in the sandboxes' image, and copies it to the node unless that name is there already. It also
# makes the server's state directory. /runmoat-server is the node's /var/lib/runmoat-server.
cd /runmoat-server || exit
mkdir -p state roots
chown "$2:$2" state
# The image may hold setuid programs, which the node's users must not reach.
chmod 700 state roots
cd roots || exit
if [ -d current ] && [ "$(cat image)" = "$1" ]; then exit; fi

rm -rf new
mkdir new
for entry in /* /.[!.]*; do
    case $entry in
    /dev | /proc | /sys | /runmoat-server) ;;
    *) [ ! -e "$entry" ] || cp -a "$entry" new/ ;;
    esac
done
# These are the pod's.
rm -f new/etc/hosts new/etc/hostname new/etc/resolv.conf
sync
# Sessions that are awake go on using the root that they started with.
if [ -d current ]; then mv current "old-$(date +%s)"; fi
echo "$1" >image
mv new current
