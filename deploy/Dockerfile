# From the root of the repository:
#
#   docker build -f deploy/Dockerfile --build-arg VERSION=$(git describe --always) -t memphase .

FROM golang:1.26-bookworm AS build
# The image's own setting would refuse a go.mod that asks for a later patch release.
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=unknown
# NVML needs cgo. It is loaded at run time, so its symbols must bind lazily.
RUN CGO_ENABLED=1 go build -buildvcs=false -ldflags "-X main.version=$VERSION -extldflags=-Wl,-z,lazy" -o bin/memphase ./cmd/memphase

# NVML needs glibc, and NVIDIA's container toolkit needs ldconfig's cache.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/memphase /usr/local/bin/
# The toolkit mounts the host's NVML for "utility". No GPU is reserved, and CUDA is not loaded.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
ENTRYPOINT ["memphase"]
CMD ["node", "-o", "/var/lib/memphase"]
