#!/usr/bin/env bash
# Runs the tests that are marked `arm` on the emulated Arm CPU. It needs uv and `roots.sh setup`.
# Any arguments replace the tests' choice, and go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
roots=benchmarks/cross/roots.sh
top=$($roots folder)
version=$(readlink "$top/arm64/usr/bin/python3")

uv pip install --quiet --target "$top/site" --python-platform aarch64-manylinux_2_36 \
  --python-version "${version#python}" --reinstall-package convsel . pytest

# The tests must import the installed package, since only that has the kernels inside it.
export PYTHONPATH=$top/site:$PWD CONVSEL_CACHE_DIR=$top/cache POCL_CACHE_DIR=$top/cache/pocl
unset CONVSEL_DEVICE
[ $# -gt 0 ] || set -- -m arm tests/methods/test_kernels.py
exec $roots arm-cpu python3 -P -m pytest -q -p no:cacheprovider -o pythonpath= "$@"
