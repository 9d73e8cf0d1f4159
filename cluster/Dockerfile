# From the repository root:
#   docker build -f cluster/Dockerfile --target cpu -t treeembed:cpu .
#   docker build -f cluster/Dockerfile --target gpu -t treeembed:gpu .
# Build both images together, so that they have the same Ray version.
FROM python:3.11-slim AS cpu
# git fetches repositories; `ray up` needs rsync and ssh, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /source/
COPY treeembed /source/treeembed
RUN pip install --no-cache-dir /source boto3 && rm -rf /source
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Tasks request fractional CPUs, and Ray would repeatedly kill idle workers beyond one per core.
ENV RAY_idle_worker_killing_time_threshold_ms=60000
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NUMBA_CACHE_DIR=/home/ray/.cache/numba

FROM cpu AS gpu
USER root
# faiss-cpu and faiss-gpu install into the same directory, so uninstall faiss-cpu first.
RUN pip uninstall -y faiss-cpu && pip install --no-cache-dir faiss-gpu
USER 1000
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
