"""Build every variant of every kernel library, and print their paths."""

import argparse

from specmodel.kernels.compilation.discovery import find_entry_modules
from specmodel.kernels.libraries.builder import build_libraries
from specmodel.kernels.libraries.targets import detect_host_target, list_targets

parser = argparse.ArgumentParser("python -m specmodel.kernels.compilation", description=__doc__)
parser.add_argument("--target", choices=list_targets(), help="cross-compile for this platform")
target_name = parser.parse_args().target
target = list_targets()[target_name] if target_name else detect_host_target()
paths = build_libraries(find_entry_modules(), list(target.cpu_by_variant), target)
print(*paths.values(), sep="\n")
