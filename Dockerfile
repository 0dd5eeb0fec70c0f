# Build targets: `cpu` runs the API or a CPU worker; `gpu` runs a worker with CUDA and mmrotate.
FROM python:3.14-slim-bookworm AS python

FROM python AS cpu
WORKDIR /src
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY src src
# Set this to PyTorch's CPU wheel index to omit several gigabytes of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
RUN pip install --no-cache-dir --constraint constraints.txt '.[s3]' \
    && useradd --uid 10001 --create-home sarsynth \
    && install -d -o sarsynth -m 700 /data
USER sarsynth
WORKDIR /data
ENV SARSYNTH_HOME=/data
ENTRYPOINT ["sarsynth"]

FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS gpu
# Ubuntu 24.04 has Python 3.12, and sarsynth requires 3.14.
COPY --from=python /usr/local /usr/local
RUN apt-get update \
    && apt-get install -y --no-install-recommends libffi8 libgl1 libglib2.0-0t64 libsqlite3-0 \
    && rm -rf /var/lib/apt/lists/* \
    && ldconfig \
    && python3 -m venv /opt/sarsynth
ENV PATH=/opt/sarsynth/bin:$PATH
WORKDIR /src
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY recipes recipes
COPY src src
# No GPU is visible during the build, so list the compute capabilities to compile mmcv for.
ARG TORCH_CUDA_ARCH_LIST="7.5;8.0;8.6;9.0+PTX"
RUN pip install --no-cache-dir --constraint constraints.txt '.[s3]' \
    && FORCE_CUDA=1 recipes/install_mmrotate.sh /opt/sarsynth/bin/python \
    && rm -rf /root/.cache \
    && useradd --uid 10001 --create-home sarsynth \
    && install -d -o sarsynth -m 700 /data
USER sarsynth
WORKDIR /data
ENV SARSYNTH_HOME=/data
ENTRYPOINT ["sarsynth"]
