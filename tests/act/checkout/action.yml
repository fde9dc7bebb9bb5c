name: checkout
description: Stands in for actions/checkout. It fetches from the repository in $ORIGIN
inputs: { ref: { default: "" }, fetch-depth: {}, lfs: {}, persist-credentials: {}, submodules: {} }
runs:
  using: composite
  steps:
    - shell: bash
      env: { COMMIT: "${{ inputs.ref || github.sha }}" }
      run: |
        git init --quiet
        git remote add origin "$ORIGIN"
        git fetch --quiet origin '+refs/heads/*:refs/remotes/origin/*' '+refs/pull/*:refs/remotes/pull/*'
        git switch --quiet --detach "$COMMIT"
