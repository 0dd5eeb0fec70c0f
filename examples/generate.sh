#!/usr/bin/env bash
# Generate slices with curl, and download them as a zip with DOTA annotations.
# Usage: examples/generate.sh REQUEST.json OUT.zip
set -euo pipefail

call_api() {
  curl --silent --show-error --fail-with-body -H "Authorization: Bearer ${SARSYNTH_API_KEY:-none}" \
    "${SARSYNTH_URL:-http://127.0.0.1:8000}$1" "${@:2}"
}

job=$(call_api /v1/generations -H 'Content-Type: application/json' -H 'Prefer: wait=300' --data "@$1") || true
if [[ ! $job =~ \"result\":\{.*\"dataset_id\":\"([0-9a-f]+)\".*\"error\": ]]; then
  echo "the generation did not succeed: $job" >&2
  exit 1
fi
call_api "/v1/datasets/${BASH_REMATCH[1]}/export?format=dota" --output "$2"
