"""Run uv on an environment, with the package sources from the user's pip configuration."""

import ast
import importlib
import logging
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Self

from pixelrail.schema.errors import PixelrailError

# uv reads none of pip's settings. These are its equivalent environment variables.
UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "break-system-packages": "UV_BREAK_SYSTEM_PACKAGES",
}
TRUE_VALUES = ("1", "true", "yes", "on")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UvInstaller:
    python: str
    flags: tuple[str, ...]
    environment: dict[str, str] = field(repr=False)  # an index's URL may contain a password

    @classmethod
    def from_interpreter(cls, python: str) -> Self:
        """Create an installer for `python`. `UV_*` variables override pip's settings."""
        pip = _read_pip_settings(python)
        variables = {
            name: " ".join(pip[key].split()) for key, name in UV_VARIABLES.items() if key in pip
        }
        if "extra-index-url" in pip:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # how pip treats a second index
        flags = [
            f"--find-links={link}"
            for link in pip.get("find-links", "").split()
            if "://" in link or os.path.exists(link)  # pip ignores a missing directory
        ]
        if pip.get("no-index", "").lower() in TRUE_VALUES:
            flags.append("--no-index")
        return cls(python, tuple(flags), variables | dict(os.environ))

    def is_satisfied(self, *arguments: object) -> bool:
        """Return whether `install` would change nothing, without querying an index."""
        return self._run_install("--check", "--offline", *arguments).returncode == 0

    def install(self, *arguments: object) -> None:
        process = self._run_install(*arguments)
        logger.info(process.stderr)
        if process.returncode:
            raise PixelrailError(
                f"uv could not install into {self.python}:\n{_get_error_tail(process)}\n"
                "Fix the error, then run `pixelrail setup` again."
            )

    def _run_install(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        from uv import find_uv_bin  # `install_uv` may have only just installed it

        command = [find_uv_bin(), "pip", "install", "--python", self.python, "--color", "never"]
        command += [*self.flags, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)


def install_uv(pin: str) -> None:
    """Install uv in the running environment, with its pip or else with the uv on the PATH."""
    command = [sys.executable, "-m", "pip", "install", pin]
    if not find_spec("pip") and (uv_path := shutil.which("uv")):
        command = [uv_path, "pip", "install", "--python", sys.executable, pin]
    environment = UvInstaller.from_interpreter(sys.executable).environment
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise PixelrailError(
            f"Cannot install {pin} into {sys.executable}:\n{_get_error_tail(process)}\n"
            "Install it there, then run `pixelrail setup` again."
        )
    importlib.invalidate_caches()


def _get_error_tail(process: subprocess.CompletedProcess[str]) -> str:
    return textwrap.indent("\n".join(process.stderr.strip().splitlines()[-12:]), "  ")


def _read_pip_settings(python: str) -> dict[str, str]:
    """Return pip's install settings. If pip is not installed, only `PIP_*` variables are read."""
    result = subprocess.run([python, "-m", "pip", "config", "list"], capture_output=True, text=True)
    entries = [line.partition("=") for line in result.stdout.splitlines()]
    settings = {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.")
        for key, _, value in entries
        if key.startswith(section)
    }
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return {key: value for key, value in settings.items() if value}
