# From the repository's root: docker build -f deploy/Dockerfile -t tiltyard:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build \
    cargo install --locked --path . --root /installed --target-dir /build

FROM debian:trixie-slim
# nats-server is for the Compose file and for `tiltyard demo`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates nats-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --home-dir /var/lib/tiltyard --create-home tiltyard
COPY --from=build /installed/bin/ /usr/local/bin/
COPY LICENSE /usr/share/doc/tiltyard/
# A number, so that Kubernetes can see that it is not root.
USER 65532
WORKDIR /var/lib/tiltyard
ENV TILTYARD_DATA_DIR=/var/lib/tiltyard
CMD ["tiltyard", "--help"]
