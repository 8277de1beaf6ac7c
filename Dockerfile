# One image for both commands. It runs allot-envoy, unless given another:
#   docker build -t allot .
#   docker run --rm allot allot --help

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
ENV CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH
WORKDIR /src
COPY . .
RUN go build -buildvcs=false -ldflags=-s -o /out/bin/allot ./cmd/allot
RUN go build -C envoy -buildvcs=false -ldflags=-s -o /out/bin/allot-envoy ./cmd/allot-envoy
# Deployments of Envoy's rate limit service run this path.
RUN ln -s allot-envoy /out/bin/ratelimit

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
ENV PATH=/bin
USER 65534:65534
CMD ["/bin/ratelimit"]
