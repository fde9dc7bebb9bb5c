name: Install ixbuild
description: Puts this run's ixbuild first on the PATH of the later steps

runs:
  using: composite
  steps:
    - uses: actions/download-artifact@v8
      with:
        name: ixbuild-${{ runner.arch }}
        path: ${{ runner.temp }}/ixbuild
    - name: Check its version
      shell: bash
      run: |
        chmod +x "$RUNNER_TEMP/ixbuild/ixbuild"
        "$RUNNER_TEMP/ixbuild/ixbuild" --version | diff - "$RUNNER_TEMP/ixbuild/version"
        echo "$RUNNER_TEMP/ixbuild" >>"$GITHUB_PATH"
