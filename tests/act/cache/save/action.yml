name: cache/save
description: Stands in for actions/cache/save
inputs: { key: {}, path: {} }
runs:
  using: composite
  steps:
    - shell: bash
      env: { KEY: "${{ inputs.key }}", SOURCE: "${{ inputs.path }}" }
      run: |
        mkdir -p "$OUTSIDE/cache"
        if [[ -d $SOURCE ]]; then cp -rT "$SOURCE" "$OUTSIDE/cache/$KEY"; fi
