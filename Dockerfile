ARG BUILD_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# A binary in the build context, to take in place of compiling one. It must suit the base image's libraries.
ARG PREBUILT=
WORKDIR /source
COPY . .
RUN [ -n "$PREBUILT" ] || cargo build --locked --release --bin pfpipe
RUN install -s "${PREBUILT:-target/release/pfpipe}" /pfpipe

FROM ${BASE_IMAGE}
# The time zones are in the binary.
RUN [ -f /etc/ssl/certs/ca-certificates.crt ] || { \
      apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists; }
COPY --from=build /pfpipe /usr/local/bin/pfpipe
USER 65532:65532
ENTRYPOINT ["pfpipe"]
