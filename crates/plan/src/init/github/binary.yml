name: ixbuild binary

# Builds ixbuild once for each revision and architecture. The other jobs take it from the Actions cache.
on:
  workflow_call:
    inputs:
      for-fleet: { type: boolean, default: false, description: Upload it too for runners that cannot read the cache }
    secrets:
      IXBUILD_GIT_TOKEN: { required: false, description: A token that may read ixbuild's source if that is private }
    outputs:
      revision: { value: "${{ jobs.binary.outputs.revision }}", description: The commit that was built }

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
        runner: ${{ fromJSON(vars.IXBUILD_ARM == 'true' && '["ubuntu-latest", "ubuntu-24.04-arm"]' || '["ubuntu-latest"]') }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    outputs:
      revision: ${{ env.IXBUILD_REV }}
    steps:
      - uses: actions/cache@v5
        id: cache
        with:
          key: ixbuild-${{ runner.arch }}-${{ env.IXBUILD_REV }}
          path: .ixbuild-program
      - name: Build
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          TOKEN: ${{ secrets.IXBUILD_GIT_TOKEN }}
        run: |
          git init --quiet source
          git -C source -c "credential.helper=!f() { echo username=token; echo \"password=\$TOKEN\"; }; f" \
            fetch --depth 1 "${IXBUILD_GIT:?set it in ixbuild-binary.yml}" "${IXBUILD_REV:?set it too}"
          git -C source checkout --quiet FETCH_HEAD
          TOKEN='' bash source/.ci/release
          mkdir .ixbuild-program
          tar --extract --file source/target/dist/*.tar.gz --directory .ixbuild-program
          .ixbuild-program/ixbuild --version >.ixbuild-program/version
      - uses: actions/upload-artifact@v7
        if: inputs.for-fleet || steps.cache.outputs.cache-hit != 'true'
        # Artifacts have a quota, and the cache serves most runners.
        continue-on-error: true
        with:
          name: ixbuild-${{ runner.arch }}
          path: .ixbuild-program
          include-hidden-files: true
          overwrite: true
          retention-days: 2
