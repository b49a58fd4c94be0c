FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build GOARCH=$TARGETARCH hack/rootfs.sh /rootfs

# `make image` reads its settings from this stage too.
FROM scratch
COPY --from=build /rootfs/ /
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
ENTRYPOINT ["portico"]
