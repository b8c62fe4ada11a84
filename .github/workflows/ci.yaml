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
  # A repository variable: the image's full name with no tag, in GitHub's own container registry.
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # The tests that need guests or Prometheus are left to `cargo xtask test` on a Debian machine.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      THROTTLETRACE_BIN: ${{ github.workspace }}/target/dist/throttletrace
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
      - run: cargo test --locked --package throttletrace-tests --test live -- --skip prometheus::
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
        run: echo "THROTTLETRACE_IMAGE=${IMAGE_REPOSITORY:?}:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - if: runner.os == 'Linux'
        run: cargo xtask dist
      - if: runner.os == 'macOS'
        run: |
          rustup target add "$TARGET"
          cargo build --locked --release --package throttletrace --target "$TARGET"
          mkdir -p target/dist
          cp "target/$TARGET/release/throttletrace" target/dist/
      - name: Pack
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
      - name: Make the image, the manifests and the checksums
        run: |
          image="${IMAGE_REPOSITORY:?}:${TAG#v}"
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          for arch in amd64 arm64; do
            mkdir "$arch"
            tar -xzf "release/throttletrace-linux-$arch.tar.gz" -C "$arch"
          done
          if [ "$(amd64/throttletrace --version)" != "throttletrace ${TAG#v}" ]; then
            echo "::error::The tag $TAG is not the version in Cargo.toml."
            exit 1
          fi
          cargo xtask image --name "$image" --binary amd64/throttletrace --binary arm64/throttletrace
          cp target/dist/throttletrace.oci.tar release/
          for manifest in deploy/*.yaml deploy/examples/*.yaml; do
            sed -E "s|localhost/throttletrace:[0-9A-Za-z._-]+|$image|" "$manifest" >"release/${manifest##*/}"
          done
          if ! grep -qF "$image" release/recorder.yaml || grep 'image:.*localhost' release/*.yaml; then
            echo "::error::A manifest does not name the released image."
            exit 1
          fi
          for platform in {linux,darwin}-{amd64,arm64}; do
            sum=$(sha256sum "release/throttletrace-$platform.tar.gz")
            export "SHA256_${platform/-/_}=${sum%% *}"
          done
          envsubst <deploy/krew.yaml.in >release/throttletrace.yaml
          (cd release && sha256sum -- *) >SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          skopeo login --username "$GITHUB_ACTOR" --password-stdin "${IMAGE%%/*}" <<<"$GH_TOKEN"
          skopeo copy --all oci-archive:release/throttletrace.oci.tar "docker://$IMAGE"
          gh release create "$TAG" --verify-tag --generate-notes release/* SHA256SUMS
