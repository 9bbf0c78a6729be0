# This file has never been built. From the repository's root: docker build -f packaging/Dockerfile -t offtake .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 libssl3 python3 tzdata \
  && rm -r /var/lib/apt/lists/* && install -d -o nobody /data
COPY --from=build /source/target/release/offtake /usr/local/bin/
USER nobody
WORKDIR /data
ENTRYPOINT ["offtake"]
