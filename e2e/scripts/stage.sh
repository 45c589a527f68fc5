#!/bin/bash
# Run one stage of the tests, and say how long it took.
#
#   stage.sh NAME COMMAND [ARG...]
set -uo pipefail
name=$1
shift
"$@"
status=$?
printf '== %s: %d min %02d s\n' "$name" $((SECONDS / 60)) $((SECONDS % 60))
exit $status
