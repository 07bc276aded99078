# From the root of the checkout: docker build -f deploy/docker/Dockerfile -t memtrace .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path memtrace-daemon --root /installed

FROM debian:bookworm-slim
COPY --from=build /installed/bin/memtrace /usr/bin/memtrace
VOLUME /var/lib/memtrace
EXPOSE 9847
ENTRYPOINT ["memtrace"]
CMD ["daemon"]
