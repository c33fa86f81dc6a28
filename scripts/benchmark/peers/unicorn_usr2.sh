#!/usr/bin/env bash
# Runs Unicorn, and outlives each of its masters. USR1 deploys.
BENCH_PID_FILE=$(mktemp --dry-run)
export BENCH_PID_FILE BENCH_COMMAND="$*"
trap 'kill -USR2 "$(<"$BENCH_PID_FILE")"' USR1
trap 'kill "$(<"$BENCH_PID_FILE")"; exit' TERM
"$@" &
# A `sleep` would count among the processes of the server.
exec {silence}<> <(:)
while :; do read -r -t 1 -u "$silence"; done
