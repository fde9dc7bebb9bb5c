name: ixbuild binary

# Builds ixbuild once for each revision and architecture, and hands it to the other jobs of the run.
on: workflow_call

permissions:
  contents: read

env:
  # A fork's pull request sees no repository variable, so `ixbuild init --github --git URL --rev COMMIT` fills these in.
  IXBUILD_GIT: ${{ vars.IXBUILD_GIT }}
  IXBUILD_REV: ${{ vars.IXBUILD_REV }}

jobs:
  binary:
    strategy:
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/cache@v5
        id: cache
        with:
          key: ixbuild-${{ runner.arch }}-${{ env.IXBUILD_REV }}
          path: ixbuild
      - name: Build
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          git init --quiet source
          git -C source fetch --depth 1 "${IXBUILD_GIT:?set it in ixbuild-binary.yml}" "${IXBUILD_REV:?set it too}"
          git -C source checkout --quiet FETCH_HEAD
          bash source/.ci/release
          mkdir ixbuild
          tar --extract --file source/target/dist/*.tar.gz --directory ixbuild
          ixbuild/ixbuild --version >ixbuild/version
      - uses: actions/upload-artifact@v7
        with:
          name: ixbuild-${{ runner.arch }}
          path: ixbuild
          overwrite: true
          retention-days: 30
