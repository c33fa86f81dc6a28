# Sourced by the shell scripts: names the checkout and the cache.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=$(realpath -m "${REFORK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/refork}")
VENV=$CACHE/venv/bin

fail() {
  echo "$0: $*" >&2
  exit 1
}

# Builds refork with cargo's arguments, unless $REFORK_BIN names a binary already.
build() {
  [[ -n ${REFORK_BIN:-} ]] || (cd "$ROOT" && cargo build --locked "$@")
}

# Replaces this shell with a Python module of scripts/ or tests/support/.
run_module() {
  PYTHONPATH=$ROOT/scripts:$ROOT/tests exec "$VENV/python" -m "$@"
}
