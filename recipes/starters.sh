#!/usr/bin/env bash
# Trains a starter generator for MINUTES minutes and exports it to the directory OUT.
# Usage: recipes/starters.sh vehicles|ships DATA OUT MINUTES
# DATA contains ssdd/, minisar/ and mstar/, as described in docs/models.md.
set -euo pipefail
starter=$1 data=$2 out=$3 minutes=$4

case $starter in
vehicles)
  dataset=$(mktemp -d)
  trap 'rm -rf "$dataset"' EXIT
  python "$(dirname "$0")/vehicles_dataset.py" "$data" "$dataset"
  description="Cars in towns at 0.1 m, and military vehicles on open ground. Trained on the \
training sites of the Ku-band MiniSAR scenes (Sandia National Laboratories; boxes and tags \
model-labelled) and on the training chips of MSTAR (DARPA and AFRL; boxes derived by an algorithm)."
  ;;
ships)
  dataset=$data/ssdd
  description="Ships at sea, near coasts and in harbours. Trained on a scene-disjoint training \
split of the SAR Ship Detection Dataset (T. Zhang et al., Remote Sensing 13(18):3690, 2021; \
Apache-2.0), with its authors' boxes and model-labelled tags."
  ;;
*)
  echo "no starter is named $starter" >&2
  exit 2
  ;;
esac

sarsynth train generator "$dataset" --name "new-$starter" --minutes "$minutes" \
  --description "$description"
sarsynth models export "new-$starter" --out "$out"
