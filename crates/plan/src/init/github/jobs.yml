name: ixbuild jobs

on:
  workflow_call:
    inputs:
      jobs: { type: string, required: true, description: One matrix of the plan }
      shard: { type: string, required: true, description: Its name }
      scope: { type: string, required: true, description: Where the results go }
      environment: { type: string, required: true, description: The environment whose secrets may write there }
      arguments: { type: string, default: "", description: The options of the plan that shape its jobs }
      commit: { type: string, default: "", description: The commit to measure in place of the event's }
      fail-fast: { type: boolean, default: false, description: Cancel the others when one fails }

permissions:
  contents: read

env:
  WORKSPACE_FOLDER: .
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
  IXBUILD_SCOPE: ${{ inputs.scope }}

jobs:
  job:
    name: ${{ matrix.job.name || matrix.job.id }}
    strategy:
      fail-fast: ${{ inputs.fail-fast }}
      matrix:
        job: ${{ fromJSON(inputs.jobs) }}
    runs-on: ${{ matrix.job.runner }}
    environment:
      name: ${{ inputs.environment }}
      deployment: false
    timeout-minutes: 900
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.commit }}
          fetch-depth: 0
          lfs: true
          persist-credentials: false
          submodules: true
      - uses: ./.github/ixbuild
      - name: Cancel what a killed job left in Slurm
        run: if command -v scancel; then scancel --user "$(id -u)" --name "$RUNNER_NAME" || true; fi
      - name: Run
        env:
          JOB: ${{ matrix.job.id }}
          EXPECT: ${{ matrix.job.expect }}
          ARGUMENTS: ${{ inputs.arguments }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # GitHub cancels a step by a signal to its first process alone, hence `exec`.
        # A job that hangs must fail before GitHub's own limit, since a cancel does not count as a failure.
        run: |
          read -ra arguments <<<"$ARGUMENTS"
          exec ixbuild -C "$WORKSPACE_FOLDER" run "$JOB" --follow --timeout 14h --expect "$EXPECT" "${arguments[@]}"
      - name: Keep results that could not be shared
        if: failure() || cancelled()
        uses: actions/upload-artifact@v7
        with:
          name: ixcache-${{ inputs.shard }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ env.WORKSPACE_FOLDER }}/.ixcache/v1
          include-hidden-files: true
          if-no-files-found: ignore
