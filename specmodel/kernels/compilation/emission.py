"""Optimises LLVM bitcode for one processor, and links it into a shared library with Zig."""

import os
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

RUNTIME_SYMBOL_PREFIXES = ("numba_", "NRT_", "Py", "_Py")


class LibraryJob(NamedTuple):
    """One variant of the library of one kernel module."""

    module_name: str
    bitcode_path: str
    library_path: str
    cpu: str
    llvm_triple: str
    zig_triple: str
    cache_directory: str  # for the C library stubs that Zig generates


def build_library(job: LibraryJob) -> None:
    """Create `job.library_path` atomically from `job.bitcode_path`."""
    library_path = Path(job.library_path)
    library_path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library_path.parent) as directory:
        object_path = Path(directory, "kernels.obj" if "windows" in job.zig_triple else "kernels.o")
        object_path.write_bytes(_emit_object(job))
        _link_object(job, object_path, library_path.name)
        Path(directory, library_path.name).replace(library_path)


def _emit_object(job: LibraryJob) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(job.llvm_triple).create_target_machine(
        cpu=job.cpu, opt=3, reloc="pic", codemodel="small"
    )
    module = llvm.parse_bitcode(Path(job.bitcode_path).read_bytes())
    module.triple, module.data_layout = job.llvm_triple, str(machine.target_data)
    if "windows" in job.llvm_triple:
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.storage_class = "dllexport"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    pass_builder = llvm.create_pass_builder(machine, tuning)
    pass_builder.getModulePassManager().run(module, pass_builder)
    symbols = [symbol.name for symbol in (*module.functions, *module.global_variables)]
    if runtime_symbols := [name for name in symbols if name.startswith(RUNTIME_SYMBOL_PREFIXES)]:
        raise RuntimeError(
            f"{job.module_name} needs numba or Python at run time: {runtime_symbols}"
        )
    return machine.emit_object(module)


def _link_object(job: LibraryJob, object_path: Path, library_name: str) -> None:
    """Link against the C library alone. Any other undefined symbol is an error."""
    zig = files("ziglang") / ("zig.exe" if sys.platform == "win32" else "zig")
    command = [str(zig), "build-lib", object_path.name, "-dynamic", "-lc", "-OReleaseFast"]
    command += [
        "-target",
        job.zig_triple,
        f"-femit-bin={library_name}",
        "-fno-allow-shlib-undefined",
    ]
    if "windows" not in job.zig_triple:  # Windows needs its stack probe
        # Zig's compiler-rt would replace the C library's faster `exp`, `log` and `memset`.
        command.append("-fno-compiler-rt")
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], job.cache_directory)
    subprocess.run(command, cwd=object_path.parent, env=os.environ | caches, check=True)
