#!/usr/bin/env bash
# Installs programs from PyPI that tests and benchmarks run, each into a virtual environment of its own.
# Usage: scripts/install-python-tool.sh schemathesis mlserver perf_analyzer opencv tensorboard faces-peers
set -euo pipefail

home=${TENSORLANE_SERVICES_HOME:-$HOME/.cache/tensorlane/services}

for tool in "$@"; do
  case $tool in
    schemathesis) requirements="schemathesis==4.32.5 hypothesis==6.177.3" ;;
    # MLServer dies at start with a newer uvloop.
    mlserver) requirements="mlserver==1.7.1 uvloop==0.21.0" ;;
    # The perf-analyzer package needs glibc 2.38. This older client has the program, and needs none of its dependencies.
    perf_analyzer) requirements="--no-deps tritonclient==2.51.0" ;;
    opencv) requirements="opencv-python-headless==4.11.0.86 numpy==2.2.6" ;;
    # Only its protobuf definitions are read.
    tensorboard) requirements="--no-deps tensorboard==2.20.0 protobuf==6.33.0" ;;
    faces-peers)
      requirements="opencv-python-headless==4.11.0.86 numpy==2.2.6 pillow==11.3.0 tritonclient[grpc]==2.75.0 ray[serve]==2.61.0" ;;
    *) echo "There is no tool $tool." >&2 && exit 2 ;;
  esac
  [[ "$(cat "$home/$tool/.installed" 2>/dev/null)" == "$requirements" ]] && continue
  "${PYTHON:-python3}" -m venv --clear "$home/$tool"
  read -ra packages <<<"$requirements"
  "$home/$tool/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
  echo "$requirements" >"$home/$tool/.installed"
done
