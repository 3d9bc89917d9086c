"""Map each top-level package NAME to `pixelrail.NAME`. All other settings are in pyproject.toml."""

from tempfile import TemporaryDirectory

from setuptools import find_packages, setup

ROOT_DIRECTORY = "package_root"
EXCLUDED_DIRECTORIES = (ROOT_DIRECTORY, "benchmarks", "tests")

packages = [name for name in find_packages() if name.partition(".")[0] not in EXCLUDED_DIRECTORIES]
top_level_directories = {f"pixelrail.{name}": name for name in packages if "." not in name}

# With a persistent build directory, a wheel would include modules that have since been deleted.
with TemporaryDirectory() as build_directory:
    setup(
        packages=["pixelrail", *(f"pixelrail.{name}" for name in packages)],
        package_dir={"pixelrail": ROOT_DIRECTORY, **top_level_directories},
        options={"build": {"build_base": build_directory}},
    )
