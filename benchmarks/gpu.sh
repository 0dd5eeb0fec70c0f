#!/bin/sh
# Runs the tests, the speed rows and the peak memory rows on a GPU, from the project's root.
# Every part runs even if an earlier one fails. The exit code is 1 if any failed.
set -u

python3 -c 'import torch; torch.ones(1, device="cuda").add(1); print(torch.cuda.get_device_name())' ||
  exit 1

exit_code=0
SARSYNTH_TEST_DEVICE=cuda python3 -m pytest -m '' tests/core || exit_code=1
python3 -m benchmarks.speed sd sd_training compact || exit_code=1
python3 -m benchmarks.sd_memory || exit_code=1
exit $exit_code
