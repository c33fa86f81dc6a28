# For a tag: runs every test, builds every package, tries each binary on its own kind of machine, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container:
      image: rust:1-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v5
      - run: scripts/test --all

  build:
    strategy:
      matrix:
        cpu: [x86_64, aarch64]
        libc: [gnu, musl]
    runs-on: ${{ matrix.cpu == 'aarch64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    env:
      CPU: ${{ matrix.cpu }}
      LIBC: ${{ matrix.libc }}
      OLDEST_SYSTEM: ${{ matrix.libc == 'musl' && 'python:3.10-alpine' || 'python:3.10-slim-buster' }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup target add "$CPU-unknown-linux-$LIBC"
      - run: scripts/package --target "$CPU-$LIBC"
      - name: Install the wheel on the oldest system, and check an app
        run: >-
          docker run --rm --volume "$PWD/dist:/dist:ro" --workdir /tmp "$OLDEST_SYSTEM" sh -c
          'pip install --no-index --find-links /dist refork && refork demo &&
          refork check wsgiref.simple_server:demo_app --url /'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.cpu }}-${{ matrix.libc }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      # Every build has the packages that hold no binary, and any copy will do.
      - run: mkdir dist && for package in built/*/*; do cp "$package" dist; done
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
