VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X holdfast/internal/api/version.release=$(VERSION)'

.PHONY: build dist check-macos clean

# The binary for this machine.
build:
	$(BUILD) -o holdfast ./cmd/holdfast

# Static Linux binaries, Debian packages and their checksums, in dist/. The packages need dpkg-deb.
dist: build
	rm -rf dist
	GOOS=linux GOARCH=amd64 $(BUILD) -o dist/holdfast-linux-amd64 ./cmd/holdfast
	GOOS=linux GOARCH=arm64 $(BUILD) -o dist/holdfast-linux-arm64 ./cmd/holdfast
	GOOS=linux GOARCH=arm GOARM=7 $(BUILD) -o dist/holdfast-linux-armv7 ./cmd/holdfast
	docs/deploy/debian/build $(VERSION) amd64 dist/holdfast-linux-amd64 ./holdfast dist
	docs/deploy/debian/build $(VERSION) arm64 dist/holdfast-linux-arm64 ./holdfast dist
	docs/deploy/debian/build $(VERSION) armhf dist/holdfast-linux-armv7 ./holdfast dist
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) holdfast* > SHA256SUMS

check-macos:
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...

clean:
	rm -rf dist holdfast
