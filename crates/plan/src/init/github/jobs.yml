name: ixbuild jobs

on:
  workflow_call:
    inputs:
      revision: { type: string, required: true, description: The output of ixbuild-binary.yml }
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
  IXBUILD_AWS_ENDPOINT_URL: ${{ vars.IXBUILD_AWS_ENDPOINT_URL }}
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
    timeout-minutes: 1740
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.commit }}
          fetch-depth: 0
          lfs: true
          persist-credentials: false
          submodules: true
      - uses: ./.github/ixbuild
        with:
          revision: ${{ inputs.revision }}
      - name: Cancel what a killed job left in Slurm
        run: if command -v scancel; then scancel --user "$(id -u)" --name "$RUNNER_NAME" || true; fi
      # Install what the jobs need here, and add their secrets to the next step.
      - name: Measure the base
        # A verdict needs a result on each side. The base goes first, since a later sweep skips a job that has its own.
        if: startsWith(inputs.arguments, '--base') && !contains(inputs.arguments, '--spot-check')
        env: &job
          JOB: ${{ matrix.job.id }}
          EXPECT: ${{ matrix.job.expect }}
          ARGUMENTS: ${{ inputs.arguments }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # GitHub cancels a step by a signal to its first process alone, hence `exec`.
        # The processors of GitHub's own runners differ, so there only samples that are taken in turns can be compared.
        run: |
          read -ra arguments <<<"${JOB//,/ } ${ARGUMENTS/--all-evals/}"
          measure=--measure-base
          if [[ $RUNNER_ENVIRONMENT == github-hosted ]]; then measure=--measure; fi
          exec ixbuild -C "$WORKSPACE_FOLDER" compare "${arguments[@]}" "$measure" --timeout 14h >/dev/null
      - name: Run
        env: *job
        # A job that hangs must fail before GitHub's own limit, since a cancel does not count as a failure.
        run: |
          read -ra arguments <<<"$ARGUMENTS"
          if [[ $ARGUMENTS != *--timeout* ]]; then arguments+=(--timeout 14h); fi
          exec ixbuild -C "$WORKSPACE_FOLDER" run "$JOB" --follow --expect "$EXPECT" "${arguments[@]}"
      - name: Keep results that could not be shared
        if: failure() || cancelled()
        uses: actions/upload-artifact@v7
        with:
          name: ixcache-${{ inputs.shard }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ env.WORKSPACE_FOLDER }}/.ixcache/v1
          include-hidden-files: true
          if-no-files-found: ignore
