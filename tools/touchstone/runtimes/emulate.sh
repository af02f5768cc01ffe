#!/bin/sh
# Runs a program on an emulated CPU, for `--cpu` and for Bazel: emulate.sh QEMU CPU PROGRAM...
qemu=$(readlink -f "$1") QEMU_CPU=$2
shift 2
export QEMU_CPU

# These would choose a library's kernels for the host, which the emulated CPU may be unable to run.
unset OPENBLAS_CORETYPE NPY_ENABLE_CPU_FEATURES NPY_DISABLE_CPU_FEATURES ATEN_CPU_CAPABILITY

case $QEMU_CPU in
  nehalem) QEMU_CPU=Nehalem ;;
  sandybridge) QEMU_CPU=SandyBridge ;;
  haswell) QEMU_CPU=Haswell ;;
  *)
    # This is conda-forge's qemu for Arm. It also emulates each program that the first one starts.
    export QEMU_EXECVE="$qemu" QEMU_LD_PREFIX="${qemu%/bin/*}/aarch64-conda-linux-gnu/sysroot"
    unset LD_LIBRARY_PATH LD_PRELOAD
    ;;
esac
exec "$qemu" "$@"
