"""Install TFX in the running environment. docs/install.md explains why pip is not enough."""

import importlib
import platform
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from pixelrail.pipeline.setup.uv_installer import UvInstaller, install_uv
from pixelrail.runtime import progress
from pixelrail.schema.errors import PixelrailError

TFX_MODULES = ("tfx", "ml_metadata", "tensorflow_data_validation")
TFX_PYTHON = (3, 13)  # the latest version for which TFX is published
CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"
BACKPORTED = Path(__file__).with_name("backported.txt")

NATIVE_GLIBC = Version("2.39")  # required by the published wheels in BACKPORTED
MIN_GLIBC = Version("2.34")  # required by them after relinking
# Colab's kernel uses its own versions of these, and may not start with others.
NOTEBOOK_HOST_PACKAGES = (
    *("ipykernel", "ipython", "jupyter-client", "jupyter-core", "pyzmq", "tornado", "traitlets"),
    *("ipywidgets", "jupyterlab-widgets", "widgetsnbextension"),
)
# TFX requires a source-only pyfarmhash. This version has wheels, and the same functions.
PREBUILT_FARMHASH = "pyfarmhash==0.5.1"


def require_tfx() -> None:
    """Raise `PixelrailError` unless TFX is installed, without importing it."""
    if not all(map(find_spec, TFX_MODULES)):
        _require_tfx_python()
        raise PixelrailError("This command needs TFX. Run `pixelrail setup` once to install it.")


def install_dependencies(extras: Iterable[str]) -> bool:
    """Install the pinned requirements, with `extras`. Return False if none was missing."""
    _require_tfx_python()
    if not find_spec("uv"):
        _reject_user_site()
        install_uv(next(pin for pin in list_pins() if Requirement(pin).name == "uv"))
    installer = UvInstaller.from_interpreter(sys.executable)
    with tempfile.TemporaryDirectory() as name:
        temp_directory = Path(name)
        overrides = [] if _can_compile() else [PREBUILT_FARMHASH]
        overrides_file = _write_lines(temp_directory / "overrides.txt", overrides)
        arguments = [f"--overrides={overrides_file}", *list_requirements(*extras)]
        if installer.is_satisfied(*arguments):
            return False

        _reject_user_site()
        unpinned = [Requirement(override).name for override in overrides]
        unpinned += filter(_is_installed, NOTEBOOK_HOST_PACKAGES)
        pins_file = _write_lines(temp_directory / "constraints.txt", list_pins(without=unpinned))
        constraints = f"--constraints={pins_file}"
        if needs_backport(platform.system(), platform.machine(), platform.libc_ver()):
            with progress.show_bar("Relinking two of TFX's wheels for this system"):
                relink_tools = set(list_requirements("backport")) - set(list_requirements())
                installer.install(constraints, *relink_tools)
                importlib.invalidate_caches()
                arguments.append(f"--find-links={backport_wheels(installer, temp_directory)}")
        with progress.show_bar("Installing TFX"):
            # Without bytecode, importing TensorFlow takes more than twice as long.
            installer.install("--compile-bytecode", constraints, *arguments)
    return True


def list_requirements(*extras: str) -> list[str]:
    """List requirements individually: on an index, `pixelrail[pipeline]` may be another package."""
    requirements = []
    for requirement in map(Requirement, metadata.requires("pixelrail") or ()):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            requirements.append(str(requirement))
    return requirements


def list_pins(without: Iterable[str] = ()) -> list[str]:
    unpinned = set(without)
    return [pin for pin in _read_pins(CONSTRAINTS) if Requirement(pin).name not in unpinned]


def needs_backport(system: str, machine: str, libc: tuple[str, str]) -> bool:
    """Return whether TFX's wheels must be relinked. Raise if the platform is unsupported."""
    if (system, machine) == ("Darwin", "arm64"):
        return False
    library, version = libc
    if (system, machine, library) == ("Linux", "x86_64", "glibc"):
        if Version(version) >= MIN_GLIBC:
            return Version(version) < NATIVE_GLIBC
        machine += f" with glibc {version}"
    raise PixelrailError(
        f"TFX has no build for {system} on {machine}. It needs x86-64 Linux with glibc "
        f"{MIN_GLIBC} or later, or macOS on Apple silicon. Train there, or in the Docker image."
    )


def backport_wheels(installer: UvInstaller, temp_directory: Path) -> Path:
    """Download, hash-check and relink the wheels in BACKPORTED. Return their directory."""
    # Imported late: the caller has only just installed its dependency, lief.
    from pixelrail.pipeline.setup.backport import backport_wheel

    wheel_directory = temp_directory / "wheels"
    wheel_directory.mkdir()
    for index, pin in enumerate(_read_pins(BACKPORTED)):
        wheel_root = temp_directory / f"unpacked-{index}"
        pin_file = _write_lines(temp_directory / "wheel.txt", [pin])
        installer.install(
            *("--requirements", pin_file, "--require-hashes"),
            *("--no-deps", "--no-build", "--python-platform", "x86_64-manylinux_2_39"),
            # A link into uv's cache would let the relinking alter the cached file.
            *("--target", wheel_root, "--link-mode", "copy", "--no-installer-metadata"),
        )
        (wheel_root / ".lock").unlink(missing_ok=True)
        backport_wheel(wheel_root, wheel_directory)
    return wheel_directory


def _require_tfx_python() -> None:
    if sys.version_info[:2] != TFX_PYTHON:
        required = ".".join(map(str, TFX_PYTHON))
        raise PixelrailError(
            f"This command needs TFX, which needs Python {required}, not "
            f"{platform.python_version()}. Install Pixelrail on Python {required}, and run "
            "`pixelrail setup` there."
        )


def _is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _can_compile() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(shutil.which("g++")) and headers.exists()


def _reject_user_site() -> None:
    """uv ignores packages from `pip install --user`, which would shadow the pinned versions."""
    in_user_site = metadata.distributions(name="pixelrail", path=[site.getusersitepackages()])
    if site.ENABLE_USER_SITE and any(in_user_site):
        raise PixelrailError(
            "Pixelrail was installed with `pip install --user`, which setup does not support. "
            "Install it in a virtual environment (`python3 -m venv`), and run setup there."
        )


def _read_pins(file: Path) -> list[str]:
    return [line for line in file.read_text().splitlines() if not line.startswith("#")]


def _write_lines(file: Path, lines: Iterable[str]) -> Path:
    file.write_text("\n".join(lines))
    return file
