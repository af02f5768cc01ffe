#!/bin/sh
# Prints this machine's kind of CPU: all that makes an engine choose one kernel over another.
# `cpu_kind.sh FILE COMMAND...` runs the command instead, but only on the kind that FILE names.
set -euf

# Linux lists its mitigations and timers among the flags. Those change with the microcode and the
# kernel, so only the instruction sets for arithmetic are kept.
traits() {
  while IFS=: read -r key values && [ -n "$key" ]; do # The first processor's lines.
    for value in $values; do
      case $key:$value in
      vendor_id* | "CPU implementer"*) echo "$value" ;;
      flags*:sse* | flags*:ssse3 | flags*:avx* | flags*:amx* | flags*:apx* | flags*:fma* | \
        flags*:f16c | flags*:xop | flags*:gfni | flags*:bmi*) echo "$value" ;;
      Features*:fp* | Features*:f8* | Features*:asimd* | Features*:sve* | Features*:sme* | \
        Features*:i8mm | Features*:*bf16) echo "$value" ;;
      esac
    done
  done
}

found=$(cat /proc/cpuinfo | traits | LC_ALL=C sort | paste -sd ' ')
if [ -z "$found" ]; then
  echo "ERROR: /proc/cpuinfo does not say what kind of CPU this is." >&2
  exit 1
fi
kind="$(uname -m) $found"
if [ $# = 0 ]; then
  echo "$kind"
  exit
fi

# Bazel caches no failure, so a pass is never stored under another kind than the one that gave it.
# It caches nothing of `bazel run`, which sets this variable.
read -r wanted <"$1"
if [ "$kind" != "$wanted" ] && [ -z "${BUILD_WORKSPACE_DIRECTORY:-}" ]; then
  cat >&2 <<END
ERROR: This test was started on another kind of CPU than its cache key names.
    the key: $wanted
    this machine: $kind
If the machine or the workers have changed, run \`bazel shutdown\` and test again.
If the workers are of several kinds, choose one with --remote_default_exec_properties.
END
  exit 1
fi
shift
exec "$@"
