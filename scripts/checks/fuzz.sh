#!/usr/bin/env bash
# Fuzzes the parsers, two at a time. Needs cargo-fuzz. A failing input is left in fuzz/artifacts.
#
#   scripts/check fuzz [SECONDS_EACH [PARSER...]]
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-180}
[ $# -gt 1 ] || set -- "" gloo stores control reports traces configs launchers
shift

# The parsers hold no unsafe code, so a sanitizer would only slow them. Overflow checks are on.
cargo fuzz build --sanitizer none --debug-assertions --codegen-units 16 parsers
program=$(echo fuzz/target/*/release/parsers)

# Fixtures and short valid inputs, for the fuzzer to start from.
seed() {
  case $1 in
    reports) cp tests/fixtures/import/* tests/fixtures/show/report-v1.json "$2" ;;
    configs) cp bench-configs/*.toml "$2" && printf '1 2\n3 4\n' >"$2/splits" ;;
    traces) cp bench-configs/{workloads,models}/* tests/fixtures/replay/*.{json,toml} "$2" ;;
    launchers) cp tests/fixtures/launch/sagemaker.env "$2" ;;
  esac
  grep "^$1 " fuzz/seeds.txt | cut -d' ' -f2- | while IFS= read -r line; do
    printf '%b' "$line" >"$(mktemp -p "$2")"
  done || true
}

fuzz() {
  local corpus=fuzz/target/corpus/$1
  mkdir -p "$corpus" fuzz/artifacts
  seed "$1" "$corpus"
  if PARSER=$1 "$program" "$corpus" -max_total_time="$seconds" -timeout=10 -max_len=30000 -use_value_profile=1 \
    -artifact_prefix="fuzz/artifacts/$1-" 2>"$corpus.log"; then
    echo "$1: no failure. $(tail -n 1 "$corpus.log")"
  else
    echo "$1: FAILED; see $corpus.log" && return 1
  fi
}

export -f seed fuzz
export program seconds
# shellcheck disable=SC2016
printf '%s\n' "$@" | xargs -P 2 -n 1 bash -c 'fuzz "$0"'
