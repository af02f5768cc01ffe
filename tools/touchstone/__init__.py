import sys

if sys.platform == "win32":  # Said here, before an import of `fcntl` fails with a traceback.
    sys.exit("touchstone: Windows is not supported; use WSL, which `wsl --install` sets up")
