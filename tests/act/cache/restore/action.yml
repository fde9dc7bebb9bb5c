name: cache/restore
description: Stands in for actions/cache/restore, and for actions/cache, which then saves nothing. It reads $OUTSIDE/cache
inputs: { key: {}, path: {}, restore-keys: { default: none } }
outputs: { cache-hit: { value: "${{ steps.restore.outputs.hit }}" } }
runs:
  using: composite
  steps:
    - id: restore
      shell: bash
      env: { KEY: "${{ inputs.key }}", PREFIX: "${{ inputs.restore-keys }}", TARGET: "${{ inputs.path }}" }
      run: |
        if [[ -d $OUTSIDE/cache/$KEY ]]; then echo hit=true >>"$GITHUB_OUTPUT"; fi
        found=$(ls -dr "$OUTSIDE/cache/$KEY" "$OUTSIDE/cache/$PREFIX"* 2>/dev/null | head -n 1 || true)
        if [[ -n $found ]]; then cp -rT "$found" "$TARGET"; fi
