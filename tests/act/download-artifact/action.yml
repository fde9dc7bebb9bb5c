name: download-artifact
description: Stands in for actions/download-artifact
inputs: { name: {}, path: {} }
runs:
  using: composite
  steps:
    - shell: bash
      env: { NAME: "${{ inputs.name }}", TARGET: "${{ inputs.path }}" }
      run: cp -rT "$OUTSIDE/artifacts/$NAME" "$TARGET"
