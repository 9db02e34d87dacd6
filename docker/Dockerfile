# From the repository's root: docker build -f docker/Dockerfile -t ketflow:0.1.0 .
# The builder sets it. A default here would override that.
ARG TARGETARCH

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH

# numba files compiled kernels under the CPU that they were built for. With the target pinned,
# those built here serve on every host. x86-64-v3 is any processor with AVX2 and FMA.
FROM base AS base-amd64
ENV NUMBA_CPU_NAME=x86-64-v3 \
    NUMBA_CPU_FEATURES=+avx2,+fma

FROM base AS base-arm64
ENV NUMBA_CPU_NAME=generic \
    NUMBA_CPU_FEATURES=+neon

# hadolint ignore=DL3006
FROM base-${TARGETARCH} AS build
ARG EXTRAS=confluent,registry,zarr
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY stream stream
COPY services services
# constraints.txt pins the versions.
# hadolint ignore=DL3013
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir -c constraints.txt ".[codecs,${EXTRAS}]"
COPY docker/compile_kernels.py ./
RUN NUMBA_CACHE_DIR=/opt/kernels python compile_kernels.py

# hadolint ignore=DL3006
FROM base-${TARGETARCH}
RUN useradd --uid 10001 --no-create-home --home-dir /tmp ketflow \
    && install -d -o ketflow -g ketflow /data
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/kernels /opt/kernels
COPY docker/entrypoint /opt/entrypoint
ENV BUILT_KERNELS=/opt/kernels \
    NUMBA_CACHE_DIR=/tmp/kernels \
    OMP_NUM_THREADS=1
USER 10001:10001
WORKDIR /data
EXPOSE 9464
ENTRYPOINT ["/bin/sh", "/opt/entrypoint"]
CMD ["serve"]
