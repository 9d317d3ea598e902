#!/bin/bash
# Times `compare` on 250, 500 and 1,000 reports of 100 cases each. Fails if 1,000 take 5 s or more,
# or if the time per report doubles along the way.
set -euo pipefail

binary=${1:?usage: scripts/check compare-scale BINARY}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Real launches, so that the reports have their true size, histograms included.
for launch in 0 1 2 3; do
    "$binary" --backend gloo --collective all_reduce --size "$(seq -s, 64 64 6400)" \
        --json "$work/launch-$launch.json" >/dev/null
done

# Each copy needs an id of its own, or it would be counted once.
for index in $(seq 0 999); do
    folder=$work/$((index / 250))
    mkdir -p "$folder"
    sed "s/\"launch_id\": *\"/&$index-/" "$work/launch-$((index % 4)).json" >"$folder/$index.json"
done

milliseconds() {
    local start
    start=$(date +%s%N)
    "$binary" compare "$@" >"$work/output" || return
    if grep -q 'launch_id of another' "$work/output"; then
        echo "compare-scale: reports were left out as copies" >&2
        return 1
    fi
    echo $((($(date +%s%N) - start) / 1000000))
}

quarter=$(milliseconds "$work/0")
half=$(milliseconds "$work"/[01])
whole=$(milliseconds "$work"/[0-3])
columns=$(milliseconds "$work"/[0-3]/*.json)
printf '%-34s %6d ms\n' "250 reports in 1 folder" "$quarter" "500 reports in 2 folders" "$half" \
    "1,000 reports in 4 folders" "$whole" "1,000 reports, a column each" "$columns"

if ((whole >= 5000 || columns >= 5000 || whole >= 8 * quarter)); then
    echo "compare-scale: too slow, or not linear" >&2
    exit 1
fi
