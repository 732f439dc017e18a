"""Makes each Python that has this folder on its path look like Homebrew's on macOS."""

import os
import sys
import urllib.request  # noqa: F401  # on macOS it would load a module that Linux lacks
from sysconfig import get_config_vars

get_config_vars()  # they are in a file that is named after the real platform
sys.platform = "darwin"
sys.base_prefix = sys.base_exec_prefix = os.environ["LINKED_PREFIX"]

for name in dir(os):
    if name.lower().startswith(("sched_", "pidfd_", "memfd_")) or name.endswith("xattr"):
        delattr(os, name)


def refuse_what_only_linux_has(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc/"):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])
    if event == "ctypes.dlsym" and arguments[1] == "prctl":
        raise AttributeError("symbol not found: prctl")


sys.addaudithook(refuse_what_only_linux_has)
