# The image holds the sidecar, a shell and git. Add the programs that your MCP servers and commands need.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /sidecar ./cmd/sidecar

FROM debian:stable-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home sidecar && install -d -o sidecar /workspace /var/lib/sidecar
COPY --from=build /sidecar /usr/local/bin/sidecar
USER 10001
WORKDIR /workspace
ENV SIDECAR_STATE_DIR=/var/lib/sidecar/state
HEALTHCHECK CMD ["sidecar", "health"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
