"""Runs a command, then prints its CPU seconds and peak megabytes as a last line.

A child inherits its parent's peak memory, so the command is spawned from this minimal process.
"""

import os
import sys

_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 1024}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
