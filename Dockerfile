FROM rust:1-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package laneway --bin laneway

# The image holds the program, its libraries and the public roots of trust, and nothing else.
RUN install -D target/release/laneway /image/bin/laneway \
  && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
  && for library in $(ldd target/release/laneway | grep -o '/[^ ]*'); do install -D "$library" "/image$library"; done

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/bin/laneway"]
