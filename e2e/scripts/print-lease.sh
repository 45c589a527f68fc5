#!/bin/sh
# The hook of udhcpc in a lab's guest. It prints the lease, for the test to check and to apply.
[ "$1" != bound ] || echo "${ip:-} ${mask:-} ${router:-} ${mtu:-}"
