#!/bin/sh
# Runs Python on an emulated CPU, for `--cpu` and for Bazel: emulate.sh QEMU CPU PYTHON ARGUMENT...
qemu=$(readlink -f "$1") QEMU_CPU=$2
shift 2
export QEMU_CPU TOUCHSTONE_EMULATED=1

# These would choose a library's kernels for the host, which the emulated CPU may be unable to run.
unset OPENBLAS_CORETYPE NPY_ENABLE_CPU_FEATURES NPY_DISABLE_CPU_FEATURES ATEN_CPU_CAPABILITY

# With its check on, qemu would warn at each fork of features that only a kernel uses.
case $QEMU_CPU in
  nehalem) QEMU_CPU=Nehalem,check=off ;;
  sandybridge) QEMU_CPU=SandyBridge,check=off ;;
  haswell) QEMU_CPU=Haswell,check=off ;;
  *)
    # This is conda-forge's qemu for Arm. With QEMU_EXECVE, nothing that Python starts is native.
    export QEMU_EXECVE="$qemu" QEMU_LD_PREFIX="${qemu%/bin/*}/aarch64-conda-linux-gnu/sysroot"
    # Wheels expect the system to have C++'s library, which is beside Python's own.
    python=$(readlink -f "$1")
    export LD_LIBRARY_PATH="${python%/bin/*}/lib"
    unset LD_PRELOAD
    ;;
esac
exec "$qemu" "$@"
