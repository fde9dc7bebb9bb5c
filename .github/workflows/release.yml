name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: bash .ci/release
      - name: Run a sweep with the wheel, which must have the tag's version
        run: |
          pipx install target/dist/*.whl
          test "$(ixbuild --version)" = "ixbuild ${GITHUB_REF_NAME#v}"
          cd "$(mktemp -d)"
          ixbuild init
          ixbuild run
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ runner.arch }}
          path: target/dist

  release:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --notes "See CHANGELOG.md."
