name: Install ixbuild
description: Puts this run's ixbuild first on the PATH of the later steps

inputs:
  revision: { required: true, description: The output of ixbuild-binary.yml }

runs:
  using: composite
  steps:
    - uses: actions/cache/restore@v5
      id: cache
      with:
        key: ixbuild-${{ runner.arch }}-${{ inputs.revision }}
        path: .ixbuild-program
    # A runner that lacks zstd cannot read the cache.
    - uses: actions/download-artifact@v8
      if: steps.cache.outputs.cache-hit != 'true'
      with:
        name: ixbuild-${{ runner.arch }}
        path: .ixbuild-program
    - name: Check its version
      shell: bash
      run: |
        rm -rf "$RUNNER_TEMP/ixbuild" && mv .ixbuild-program "$RUNNER_TEMP/ixbuild"
        chmod +x "$RUNNER_TEMP/ixbuild/ixbuild"
        "$RUNNER_TEMP/ixbuild/ixbuild" --version | diff - "$RUNNER_TEMP/ixbuild/version"
        echo "$RUNNER_TEMP/ixbuild" >>"$GITHUB_PATH"
