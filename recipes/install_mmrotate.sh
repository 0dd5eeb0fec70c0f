#!/usr/bin/env bash
# Adds mmrotate to the environment of the interpreter PYTHON, where sarsynth is already installed.
# Usage: recipes/install_mmrotate.sh PYTHON
# mmcv is compiled against that environment's PyTorch, with CUDA kernels if a GPU is present.
set -euo pipefail
python=$1 project=$(realpath "$(dirname "$0")/..")
mmcv=onedl-mmcv==2.3.6

build=$("$python" -c 'import sysconfig, torch
print(sysconfig.get_config_var("SOABI"), torch.__version__, torch.cuda.is_available(), sep="-")')
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/sarsynth/$mmcv-$build

if ! compgen -G "$wheels/*.whl" >/dev/null; then
  echo "Compiling mmcv, which takes about 8 minutes on 2 cores. $wheels keeps the result."
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  # mmcv passes -std=c++17, but PyTorch's headers require C++20. g++ uses the last -std flag.
  printf '#!/bin/sh\nexec %s "$@" -std=c++20 -g0\n' "${CXX:-g++}" >"$scratch/g++"
  chmod +x "$scratch/g++"
  "$python" -m pip install --quiet ninja packaging psutil setuptools wheel
  PATH=$(dirname "$python"):$PATH CXX=$scratch/g++ NVCC_APPEND_FLAGS=-std=c++20 \
    MAX_JOBS=${MAX_JOBS:-$(nproc)} \
    "$python" -m pip wheel --quiet --no-build-isolation --no-cache-dir --no-deps \
    --no-binary onedl-mmcv --wheel-dir "$wheels" "$mmcv"
fi
"$python" -m pip install --quiet "$wheels"/*.whl --editable "$project[mmrotate]"
