name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    # Also turns on pipefail.
    shell: bash

env:
  # The image's full name with no tag. A repository variable can give it another in the same registry.
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY || format('ghcr.io/{0}', github.repository) }}
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # The tests that need guests or Prometheus are left to `cargo xtask test` on a Debian machine.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      THROTTLETRACE_BIN: ${{ github.workspace }}/target/dist/throttletrace
      THROTTLETRACE_GO_SERVER: ${{ github.workspace }}/target/go-server
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt,rust-src
      - run: cargo fmt --all --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo test --locked --package throttletrace --package throttletrace-core --package throttletrace-cluster-tests --package xtask
      - run: cargo xtask bpf --check
      - run: cargo xtask image
      - run: cargo test --locked --package throttletrace-tests --test offline
      - uses: actions/setup-go@v6
        with:
          # That of xtask/src/go.rs.
          go-version: 1.26.3
          cache: false
      - name: Build the Go test server
        working-directory: tests/scorecard/servers/go/server
        run: CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags=-s -o "$THROTTLETRACE_GO_SERVER"
      - name: Live tests
        run: |
          cargo test --locked --package throttletrace-tests --test live -- --skip prometheus::
        env:
          CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER: sudo --preserve-env

  build:
    strategy:
      matrix:
        include:
          - { platform: linux-amd64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Name the plugin's default image
        if: github.ref_type == 'tag'
        run: |
          repository=$(tr '[:upper:]' '[:lower:]' <<<"$IMAGE_REPOSITORY")
          echo "THROTTLETRACE_IMAGE=$repository:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - if: runner.os == 'Linux'
        run: cargo xtask dist
      - if: runner.os == 'macOS'
        run: |
          rustup target add "$TARGET"
          cargo build --locked --release --package throttletrace --target "$TARGET"
          mkdir -p target/dist
          cp "target/$TARGET/release/throttletrace" target/dist/
      - name: Pack
        env:
          # Or macOS adds a hidden file for each one's attributes.
          COPYFILE_DISABLE: 1
        run: |
          cp LICENSE-APACHE LICENSE-MIT target/dist/
          tar -czf "throttletrace-$PLATFORM.tar.gz" -C target/dist throttletrace LICENSE-APACHE LICENSE-MIT
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: throttletrace-*.tar.gz
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      TAG: ${{ github.ref_name }}
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: release
          merge-multiple: true
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Name the image and the chart
        run: |
          repository=${IMAGE_REPOSITORY,,}
          {
            echo "VERSION=${TAG#v}"
            echo "REGISTRY=${repository%%/*}"
            echo "IMAGE=$repository:${TAG#v}"
            echo "CHARTS=${repository%/*}/charts"
          } >>"$GITHUB_ENV"
      - name: Make the image
        run: |
          for arch in amd64 arm64; do
            mkdir "$arch"
            tar -xzf "release/throttletrace-linux-$arch.tar.gz" -C "$arch"
          done
          if [ "$(amd64/throttletrace --version)" != "throttletrace $VERSION" ]; then
            echo "::error::The tag $TAG is not the version in Cargo.toml."
            exit 1
          fi
          ln -s throttletrace amd64/kubectl-throttletrace
          if [[ $(amd64/kubectl-throttletrace --help) != *"$IMAGE]"* ]]; then
            echo "::error::The plugin's default image is not $IMAGE."
            exit 1
          fi
          cargo xtask image --name "$IMAGE" --binary amd64/throttletrace --binary arm64/throttletrace
          cp target/dist/throttletrace.oci.tar release/
      - name: Make the chart and the manifests
        run: |
          sed -i -E "s|localhost/throttletrace:[0-9A-Za-z._-]+|$IMAGE|" deploy/{*,examples/*,chart/values}.yaml
          cp deploy/*.yaml deploy/examples/*.yaml release/
          helm package deploy/chart --version "$VERSION" --app-version "$VERSION" --destination release
          helm template throttletrace "release/throttletrace-$VERSION.tgz" --kube-version 1.34.0 >rendered.yaml
          for manifest in rendered.yaml release/recorder.yaml; do
            if ! grep -qF "image: \"$IMAGE\"" "$manifest"; then
              echo "::error::$manifest does not name $IMAGE."
              exit 1
            fi
          done
      - name: Make the krew manifest, the notes and the checksums
        run: |
          for platform in {linux,darwin}-{amd64,arm64}; do
            sum=$(sha256sum "release/throttletrace-$platform.tar.gz")
            export "SHA256_${platform/-/_}=${sum%% *}"
          done
          envsubst <deploy/krew.yaml.in >release/throttletrace.yaml
          envsubst <deploy/release-notes.md.in >notes.md
          (cd release && sha256sum -- *) >SHA256SUMS
      - name: Publish the image and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          skopeo login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$GH_TOKEN"
          skopeo copy --all oci-archive:release/throttletrace.oci.tar "docker://$IMAGE"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$GH_TOKEN"
          helm push "release/throttletrace-$VERSION.tgz" "oci://$CHARTS"
      # A new package may start out private, and the plugin is of no use without its image.
      - name: Check that anyone can pull them
        if: ${{ !github.event.repository.private }}
        run: |
          for name in "$IMAGE" "$CHARTS/throttletrace:$VERSION"; do
            if ! skopeo inspect --no-creds --raw "docker://$name" >/dev/null; then
              echo "::error::$name cannot be pulled without a login. Make its package public, and run this job again."
              exit 1
            fi
          done
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --title "$TAG" --notes-file notes.md)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$TAG" "${flags[@]}" release/* SHA256SUMS
