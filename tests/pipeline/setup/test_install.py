import os
import platform
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pixelrail.pipeline.setup import environment
from pixelrail.pipeline.setup.uv_installer import UvInstaller
from pixelrail.schema.errors import PixelrailError

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
DECLARED_REQUIREMENTS = sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"])


def write_wheel(directory, name, version="1.0", tag="py3-none-any"):
    directory.mkdir(parents=True, exist_ok=True)
    dist_info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(directory / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({version!r})")
        wheel.writestr(
            f"{dist_info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(
            f"{dist_info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}"
        )
        wheel.writestr(f"{dist_info}/RECORD", "")
    return directory


def write_index(directory, name, version):
    project = write_wheel(directory / name, name, version)
    (wheel,) = project.iterdir()
    (project / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return directory.as_uri()


def run_python(python, code):
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip()


@pytest.fixture
def offline(monkeypatch):
    """Disable the machine's package settings, the network and the cache."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("UV_OFFLINE", "UV_NO_CACHE", "UV_NO_CONFIG"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def python(tmp_path, offline):
    """An empty environment that, like one created by uv, has no pip."""
    venv.create(tmp_path / "venv", symlinks=True)
    return str(tmp_path / "venv/bin/python")


@pytest.mark.parametrize(
    ("system", "machine", "libc", "expected"),
    [
        ("Linux", "x86_64", ("glibc", "2.35"), True),  # Ubuntu 22.04
        ("Linux", "x86_64", ("glibc", "2.36"), True),  # Debian 12
        ("Linux", "x86_64", ("glibc", "2.39"), False),  # Ubuntu 24.04
        ("Linux", "x86_64", ("glibc", "2.41"), False),  # Debian 13
        ("Darwin", "arm64", ("", ""), False),
    ],
)
def test_needs_backport_only_on_older_glibc(system, machine, libc, expected):
    assert environment.needs_backport(system, machine, libc) is expected


@pytest.mark.parametrize(
    ("system", "machine", "libc", "expected_name"),
    [
        ("Linux", "x86_64", ("glibc", "2.31"), "Linux on x86_64 with glibc 2.31"),
        ("Linux", "x86_64", ("glibc", "2.5"), "Linux on x86_64 with glibc 2.5"),
        ("Linux", "x86_64", ("", ""), "Linux on x86_64"),  # musl
        ("Linux", "aarch64", ("glibc", "2.39"), "Linux on aarch64"),
        ("Darwin", "x86_64", ("", ""), "Darwin on x86_64"),
        ("Windows", "AMD64", ("", ""), "Windows on AMD64"),
    ],
)
def test_needs_backport_rejects_unsupported_platform(system, machine, libc, expected_name):
    with pytest.raises(PixelrailError, match=f"no build for {expected_name}\\."):
        environment.needs_backport(system, machine, libc)


def test_list_requirements_includes_tfx_but_not_pixelrail_or_dev_tools():
    names = {Requirement(line).name for line in environment.list_requirements("pipeline")}
    assert {"tfx", "kfp", "tensorflow", "pillow"} <= names
    assert not names & {"pixelrail", "pytest", "keras-hub"}


def test_constraints_pin_every_requirement_once():
    pins = [Requirement(pin) for pin in environment.list_pins()]
    pins = [pin for pin in pins if not pin.marker or pin.marker.evaluate()]
    for declared in map(Requirement, DECLARED_REQUIREMENTS):
        matches = [pin for pin in pins if pin.name == canonicalize_name(declared.name)]
        assert len(matches) == 1, f"run `make constraints` to pin {declared}"
        (exact,) = matches[0].specifier
        assert exact.operator == "==" and exact.version in declared.specifier


def test_constraints_contain_no_url():
    assert "://" not in environment.CONSTRAINTS.read_text()


def test_backported_wheels_match_pinned_versions():
    versions = [line.split()[0] for line in environment.BACKPORTED.read_text().splitlines()[1:]]
    assert len(versions) == 2 and set(versions) <= set(environment.list_pins())


def test_installer_uses_pip_index_url(python, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", write_index(tmp_path / "mirror", "sample", "1.5"))
    installer = UvInstaller.from_interpreter(python)
    assert not installer.is_satisfied("sample")
    installer.install("sample")
    assert installer.is_satisfied("sample")
    assert run_python(python, "import sample") == "1.5"


def test_installer_finds_pin_despite_extra_index(python, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", write_index(tmp_path / "first", "sample", "1.0"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", write_index(tmp_path / "second", "sample", "2.0"))
    UvInstaller.from_interpreter(python).install("sample==1.0")
    assert run_python(python, "import sample") == "1.0"


def test_installer_prefers_uv_variable_to_pip_variable(python, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", write_index(tmp_path / "pip", "sample", "2.0"))
    monkeypatch.setenv("UV_INDEX_URL", write_index(tmp_path / "uv", "sample", "1.0"))
    UvInstaller.from_interpreter(python).install("sample")
    assert run_python(python, "import sample") == "1.0"


def test_installer_reads_pip_config_file(offline, tmp_path, monkeypatch):
    pytest.importorskip("pip")
    wheels = write_wheel(tmp_path / "wheels", "sample")
    config = tmp_path / "pip.conf"
    config.write_text(
        f"[install]\nno-index = yes\nfind-links =\n  {tmp_path}/missing\n  {wheels}\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    UvInstaller.from_interpreter(sys.executable).install("--target", tmp_path / "target", "sample")
    assert (tmp_path / "target/sample.py").exists()


def test_installer_error_includes_cause_and_next_step(python, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(PixelrailError, match=r"(?s)sample.*`pixelrail setup` again"):
        UvInstaller.from_interpreter(python).install("sample")


def test_backport_wheels_rejects_hash_mismatch(python, tmp_path, monkeypatch):
    pytest.importorskip("lief", reason="TFX's wheels need no relinking here")
    abi = "cp" + "".join(platform.python_version_tuple()[:2])
    tag = f"{abi}-{abi}-manylinux_2_39_x86_64"
    wheels = write_wheel(tmp_path / "altered", "ml_metadata", "1.21.0", tag)
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(PixelrailError, match="Hash mismatch"):
        environment.backport_wheels(UvInstaller.from_interpreter(python), tmp_path)


def test_setup_needs_no_network_when_tfx_is_installed(cli, offline):
    assert "already installed" in cli("setup").stdout


def test_run_suggests_setup_without_tfx(tmp_path):
    (tmp_path / "images").mkdir()
    script = "import sys; sys.modules['tfx'] = None; from pixelrail.cli.main import main; main()"
    command = [sys.executable, "-c", script, "run", "images"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 1
    assert "pixelrail setup" in process.stderr and "Traceback" not in process.stderr


def test_setup_names_required_python_version(monkeypatch):
    monkeypatch.setattr(environment, "TFX_PYTHON", (3, 0))
    with pytest.raises(PixelrailError, match=r"needs Python 3\.0, not 3\.1"):
        environment.install_dependencies(["pipeline"])


@pytest.mark.slow
def test_backport_wheels_produces_loadable_libraries(tmp_path):
    pytest.importorskip("lief", reason="TFX's wheels need no relinking here")
    wheels = environment.backport_wheels(UvInstaller.from_interpreter(sys.executable), tmp_path)
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as files:
            files.extractall(tmp_path / "site")
    libraries = list((tmp_path / "site").rglob("*.so"))
    assert len(libraries) == 2
    for library in libraries:
        script = f"import ctypes, os; ctypes.CDLL({str(library)!r}, os.RTLD_NOW); print('loaded')"
        assert run_python(sys.executable, script) == "loaded"
