"""Relink a wheel built for glibc 2.39 so that it loads on an older system.

The two affected TFX wheels use only a few new symbols, each with an older equivalent.
"""

import subprocess
import sys
from pathlib import Path

import lief

NEW_VERSIONS = ("GLIBC_2.38", "GLIBCXX_3.4.32", "CXXABI_1.3.15")
SYMBOL_REPLACEMENTS = {
    "__isoc23_strtol": "strtol",
    "__isoc23_strtoul": "strtoul",
    "__isoc23_strtoll": "strtoll",
    "__isoc23_strtoull": "strtoull",
    "__cxa_call_terminate": "_ZSt9terminatev",
}
# A marker that newer libstdc++ exports and nothing calls.
UNUSED_MARKER = "_ZSt21ios_base_library_initv"


def backport_wheel(wheel_root: Path, output_directory: Path) -> None:
    """Relink an unpacked wheel, and pack it into `output_directory` with this platform's tag."""
    for library in wheel_root.rglob("*.so"):
        _relink_library(library)
    _run_wheel_tool("pack", wheel_root, "--dest-dir", output_directory)
    (wheel_path,) = output_directory.glob("*manylinux*.whl")
    _run_wheel_tool("tags", "--remove", "--platform-tag", "linux_x86_64", wheel_path)


def _relink_library(library: Path) -> None:
    binary = lief.ELF.parse(library)
    assert binary is not None
    for symbol in binary.dynamic_symbols:
        version, name = symbol.symbol_version, str(symbol.name)
        if version is None or (required_version := version.symbol_version_auxiliary) is None:
            continue
        if required_version.name in NEW_VERSIONS:
            version.as_global()
            symbol.name = SYMBOL_REPLACEMENTS.get(name, name)
            if name == UNUSED_MARKER:
                symbol.binding = lief.ELF.Symbol.BINDING.WEAK
    for requirement in binary.symbols_version_requirement:
        for name in NEW_VERSIONS:
            requirement.remove_aux_requirement(name)
    binary.write(library)


def _run_wheel_tool(*arguments: object) -> None:
    command = [sys.executable, "-m", "wheel", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
