FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN GOARCH=$TARGETARCH GOARM=7 make build VERSION=$VERSION \
 && mkdir -p /empty/var/lib/holdfast /empty/etc/holdfast /empty/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty/ /
COPY --from=build /src/holdfast /usr/local/bin/holdfast
USER 65532:65532
ENV PATH=/usr/local/bin HOLDFAST_DATA_DIR=/var/lib/holdfast
# Every command finds holdfast.yaml in the working folder.
WORKDIR /etc/holdfast
VOLUME /var/lib/holdfast
EXPOSE 1883 9883
HEALTHCHECK --start-period=60s CMD ["holdfast", "status", "--wait", "running", "--timeout", "5s"]
ENTRYPOINT ["holdfast"]
CMD ["run"]
