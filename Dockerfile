# docker build -t ketstream .
# The same image serves on a GPU, given one by NVIDIA's container toolkit, and otherwise on the CPU.

# Any Debian or Ubuntu with glibc 2.28 or later.
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
WORKDIR /src
COPY . .
# Such as 90, for a quicker build. By default it has every GPU from Turing on.
ARG CUDA_ARCHITECTURES=
RUN ./dev stage /opt/ketstream "${CUDA_ARCHITECTURES}" && rm -rf /src/.pixi /src/build* ~/.cache

FROM ${BASE}
COPY --from=build /opt/ketstream /opt/ketstream
# GKE mounts the driver at /usr/local/nvidia, and doesn't tell the loader.
ENV PATH=/opt/ketstream/bin:${PATH} \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    KETSTREAM_LISTEN=0.0.0.0:50051 \
    KETSTREAM_HEALTH_LISTEN=0.0.0.0:50052 \
    KETSTREAM_METRICS_LISTEN=0.0.0.0:9464
# The server writes no file, so the root can be read-only.
USER 65532:65532
WORKDIR /
EXPOSE 50051 50052 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["ketstream-health"]
ENTRYPOINT ["ketstream-server"]
