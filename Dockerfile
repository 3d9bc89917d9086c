# docker build --target serving -t pixelrail-serving .                  inference; no TensorFlow
# docker build --platform linux/amd64 -t pixelrail .                    adds training; TFX needs x86-64
# docker build --platform linux/amd64 --target gpu -t pixelrail-gpu .   adds the CUDA libraries
#
# BASE is any image with glibc 2.34 or later whose python3 is 3.13 and has venv.
ARG BASE=docker.io/library/python:3.13-slim-trixie

FROM ${BASE} AS serving
# `remote` reads gs://. Add `tensorflow`, after a space, to serve versions without an ONNX variant.
ARG EXTRAS=remote
ENV VIRTUAL_ENV=/opt/pixelrail PATH=/opt/pixelrail/bin:$PATH UV_NO_CACHE=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 --user-group pixelrail

# Dependencies are in a separate layer, which stays cached when the source changes.
COPY pyproject.toml pipeline/constraints.txt /src/
RUN python3 -m venv $VIRTUAL_ENV \
    && pip install --no-cache-dir --constraint /src/constraints.txt uv \
    && uv pip install --compile-bytecode -c /src/constraints.txt -r /src/pyproject.toml \
        $(for extra in $EXTRAS; do echo --extra=$extra; done) \
    && pip uninstall --yes uv
COPY . /src
RUN pip install --no-cache-dir --no-deps /src && rm -r /src

USER 1000:1000
WORKDIR /home/pixelrail
EXPOSE 8000
ENTRYPOINT ["pixelrail"]
CMD ["serve", "/out", "--host", "0.0.0.0"]

FROM serving AS pipeline
USER root
RUN pixelrail setup
USER 1000:1000
CMD ["--help"]

FROM pipeline AS gpu
USER root
RUN uv pip install "tensorflow[and-cuda]==$(python -c \
    'from importlib.metadata import version; print(version("tensorflow"))')"
USER 1000:1000
# GKE mounts the driver here, and does not add it to the search paths.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin

# The last stage is the default target.
FROM pipeline
