name: upload-artifact
description: Stands in for actions/upload-artifact. It copies into $OUTSIDE/artifacts, and fails while $OUTSIDE/quota exists
inputs: { name: {}, path: {}, include-hidden-files: {}, if-no-files-found: {}, overwrite: {}, retention-days: {} }
outputs: { artifact-id: { value: "1" }, artifact-url: { value: "https://example.test/artifact" } }
runs:
  using: composite
  steps:
    - shell: bash
      env: { NAME: "${{ inputs.name }}", SOURCE: "${{ inputs.path }}" }
      run: |
        test ! -e "$OUTSIDE/quota"
        mkdir -p "$OUTSIDE/artifacts"
        if [[ -e $SOURCE ]]; then cp -rT "$SOURCE" "$OUTSIDE/artifacts/$NAME"; fi
