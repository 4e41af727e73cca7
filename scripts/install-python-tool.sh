#!/usr/bin/env bash
# Installs programs from PyPI that tests and benchmarks run, each into a virtual environment of its own.
# Usage: scripts/install-python-tool.sh schemathesis mlserver perf_analyzer opencv tensorboard faces-peers
set -euo pipefail

home=${TENSORLANE_SERVICES_HOME:-$HOME/.cache/tensorlane/services}

for tool in "$@"; do
  # It pins every package, so that no new release on PyPI can break the install.
  requirements=$(dirname "${BASH_SOURCE[0]}")/python-tools/$tool.txt
  [[ -f $requirements ]] || { echo "There is no tool $tool." >&2 && exit 2; }
  cmp -s "$requirements" "$home/$tool/.installed" && continue
  "${PYTHON:-python3}" -m venv --clear "$home/$tool"
  "$home/$tool/bin/pip" install --quiet --disable-pip-version-check --no-deps --requirement "$requirements"
  cp "$requirements" "$home/$tool/.installed"
done
