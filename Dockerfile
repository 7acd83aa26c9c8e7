FROM rust:1-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package laneway --bin laneway

# The image holds the program and the libraries that it links to, and nothing else.
RUN install -D target/release/laneway /image/bin/laneway \
  && for library in $(ldd target/release/laneway | grep -o '/[^ ]*'); do install -D "$library" "/image$library"; done

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/bin/laneway"]
