#!/usr/bin/env bash
# Installs NVIDIA's Triton server for the tests and the example model: Linux, no Docker, no GPU. Safe to run again.
#   TENSORLANE_TRITON_HOME  where to (default ~/.cache/tensorlane/triton)
#   PYTHON                  a Python 3.11 or 3.12 with a shared libpython (default python3)
set -euo pipefail

parts="$(cd "$(dirname "${BASH_SOURCE[0]}")/install-triton" && pwd)"
requirements="$(cat "$parts/requirements.txt" "$parts"/../../examples/triton/*/requirements.txt "$parts/pins.txt")"
python="${PYTHON:-python3}"

fail() {
  echo "install-triton: $*" >&2
  exit 1
}

[[ "$(uname -s)" == Linux ]] || fail "NVIDIA builds Triton for Linux only."
home="$(realpath -m "${TENSORLANE_TRITON_HOME:-$HOME/.cache/tensorlane/triton}")"
# Triton starts its Python processes through a shell, unquoted, and then waits for them without end.
[[ "$home" != *[[:space:]]* ]] ||
  fail "Triton cannot run from \"$home\", which has a space in it. Set TENSORLANE_TRITON_HOME to a path with none."

mkdir -p "$home"
exec 9>"$home/lock"
flock 9

venv="$home/venv"
if ! cmp -s - "$venv/requirements.txt" <<<"$requirements" || ! "$venv/bin/python" -c "" 2>/dev/null; then
  "$python" -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' ||
    fail "$python is not Python 3.11 or 3.12. Set PYTHON to one that is."
  rm -f "$home/tritonserver"
  "$python" -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement /dev/stdin <<<"$requirements"
  echo "$requirements" >"$venv/requirements.txt"
fi

version="$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')"
libdir="$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')"
root="$venv/lib/python$version/site-packages/pytriton/tritonserver"
stub="$root/backends/python/triton_python_backend_stub"

install -C "$root/python_backend_stubs/$version/triton_python_backend_stub" "$stub"
[[ "$(LD_LIBRARY_PATH="$libdir" ldd "$stub")" != *"libpython$version.so.1.0 => not found"* ]] ||
  fail "Triton needs libpython$version.so. Install it (Debian: libpython$version), or set PYTHON to a build that has it."
# The wheel has no ONNX backend, but Triton takes a lone model.py as the backend named after its folder.
install -C -D -m 644 "$parts/model.py" "$root/backends/onnxruntime/model.py"

# Written last: the tests take it as the sign of a finished install.
cat >"$home/tritonserver.new" <<LAUNCHER
#!/bin/sh
export PATH="$venv/bin:\$PATH" LD_LIBRARY_PATH="$libdir" ORT_DISABLE_TELEMETRY=1 PYTHONDONTWRITEBYTECODE=1
exec "$root/bin/tritonserver" --backend-directory "$root/backends" "\$@"
LAUNCHER
chmod +x "$home/tritonserver.new"
mv "$home/tritonserver.new" "$home/tritonserver"
echo "Triton is ready: $home/tritonserver"
