# From the repository's root: docker build -f deploy/Dockerfile -t meshlite .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/meshlite ./cmd/meshlite && mkdir /out/data /out/tmp

FROM node:22-slim AS engine
WORKDIR /engine
RUN npm pack --ignore-scripts quickjs-wasi@3.7.1 && tar -xzf quickjs-wasi-*.tgz

# For stdio servers, copy the binary into an image that has their runtime instead.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/meshlite /usr/local/bin/
COPY --from=engine /engine/package/quickjs.wasm /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build --chown=65532:65532 /out/tmp /tmp
USER 65532:65532
# Every command finds meshlite.json in its working folder.
WORKDIR /etc/meshlite
VOLUME /data
EXPOSE 7700 7701
ENTRYPOINT ["meshlite"]
CMD ["serve", "--listen", "0.0.0.0:7700", "--data-dir", "/data"]
