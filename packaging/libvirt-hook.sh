#!/bin/sh
# ovsfw: carries a domain's connections along when it migrates. See /usr/share/doc/ovsfw/migration.md.
# It must never fail or hold up libvirt, nor print: libvirt would take that for the domain's new XML.
case $2 in
migrate | started | stopped | release) timeout --kill-after=1 20 /usr/bin/fwctl hook libvirt -- "$@" >/dev/null 2>&1 ;;
esac
exit 0
