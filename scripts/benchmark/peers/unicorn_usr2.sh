#!/usr/bin/env bash
# Runs Unicorn, and outlives each of its masters. USR1 deploys.
BENCH_PID_FILE=$(mktemp --dry-run)
export BENCH_PID_FILE BENCH_COMMAND="$*"
trap 'kill -USR2 "$(<"$BENCH_PID_FILE")"' USR1
trap 'kill "$(<"$BENCH_PID_FILE")"; exit' TERM
"$@" &
while :; do sleep 0.2; done
