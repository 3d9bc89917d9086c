#!/usr/bin/env bash
# Installs the `pytest -m cluster` servers. For Debian or Ubuntu, as root, with micromamba and Go.
set -euo pipefail

tools=${PIXELRAIL_CLUSTER_TOOLS:-$HOME/.cache/pixelrail-cluster}

if ! command -v micromamba >/dev/null; then
    echo "MySQL, kube-apiserver and MediaMTX come from conda-forge. Install micromamba first." >&2
    exit 1
fi

debian_packages=(buildah debootstrap iproute2 maven openjdk-17-jre-headless openssl)
if ! dpkg --status "${debian_packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    apt-get -o DPkg::Lock::Timeout=600 install -qq --yes --no-install-recommends --no-upgrade \
        "${debian_packages[@]}"
fi

install_conda_packages() {
    local name=$1 executable=$2
    shift 2
    [ -x "$tools/$name/bin/$executable" ] ||
        micromamba create --yes --quiet --prefix "$tools/$name" --channel conda-forge "$@"
}
# MySQL 9 dropped mysql_native_password, the only authentication plugin of ML Metadata.
install_conda_packages mysql mysqld "mysql-server=8"
install_conda_packages kubernetes kube-apiserver \
    kubernetes-server=1.34 kubernetes-client=1.34 etcd
install_conda_packages mediamtx mediamtx mediamtx=1.17

# Without optimizations, which shortens the build.
[ -x "$tools/gcs/bin/fake-gcs-server" ] ||
    GOBIN=$tools/gcs/bin CGO_ENABLED=0 go install -tags disable_grpc_modules -gcflags='all=-N -l' \
        github.com/fsouza/fake-gcs-server@v1.56.1

# Airflow has its own environment, as in production: its dependencies conflict with TFX's.
if [ ! -x "$tools/airflow/bin/airflow" ]; then
    venv_bin=$(dirname "$0")/../../.venv/bin
    "$venv_bin/uv" venv --quiet --clear --python "$venv_bin/python" "$tools/airflow"
    "$venv_bin/uv" pip install --quiet --python "$tools/airflow" "apache-airflow==3.4.*"
fi

if [ ! -d "$tools/flink" ]; then
    mvn --quiet --batch-mode --file "$(dirname "$0")/flink.pom.xml" dependency:copy-dependencies \
        -DoutputDirectory="$tools/flink.partial" -DmarkersDirectory="$tools/flink.partial"
    mv "$tools/flink.partial" "$tools/flink"
fi

# A base for the images that needs no registry. Debian 13 (trixie) has Python 3.13.
if [ ! -d "$tools/trixie" ]; then
    rm -rf "$tools/trixie.partial"
    debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv \
        trixie "$tools/trixie.partial" >/dev/null
    rm "$tools"/trixie.partial/var/cache/apt/archives/*.deb
    mv "$tools/trixie.partial" "$tools/trixie"
fi
