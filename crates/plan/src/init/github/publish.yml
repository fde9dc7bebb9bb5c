name: ixbuild publish

# The dashboard ingests a whole run, so `ixbuild-main` starts this one for each batch of its export.
on:
  workflow_dispatch:
    inputs:
      run: { type: string, required: true, description: The id of a run of ixbuild-main }
      batch: { type: string, required: true, description: A batch that dashboard.sh lists }

permissions:
  actions: read
  contents: read

env:
  WORKSPACE_FOLDER: .

jobs:
  publish:
    runs-on: ubuntu-latest
    environment: ixbuild-trusted
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Lay out the artifacts
        env:
          GH_TOKEN: ${{ github.token }}
          RUN: ${{ inputs.run }}
          BATCH: ${{ inputs.batch }}
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        # Only the default branch's own results are published.
        run: |
          test "$(gh run view "$RUN" --json workflowName,headBranch,event --jq '
            .workflowName == "ixbuild main" and .headBranch == env.DEFAULT_BRANCH and (.event | IN("push", "workflow_dispatch"))')" = true
          gh run download "$RUN" --name results --dir "$RUNNER_TEMP/export"
          bash .github/ixbuild/dashboard.sh "$RUNNER_TEMP/export" "$BATCH" "$RUNNER_TEMP/artifacts"
      - name: Collect the evals
        run: |
          cd "$WORKSPACE_FOLDER"
          if ! compgen -G "$RUNNER_TEMP/artifacts/eval_*"; then exit 0; fi
          mkdir "$RUNNER_TEMP/evals" && cp -R "$RUNNER_TEMP"/artifacts/eval_* "$RUNNER_TEMP/evals"
          python3 -m venv "$RUNNER_TEMP/venv" && "$RUNNER_TEMP/venv/bin/pip" install --quiet tabulate
          collector=(-m infx.results.collect_eval_results)
          if [[ ! -d infx/results ]]; then collector=(utils/collect_eval_results.py); fi
          "$RUNNER_TEMP/venv/bin/python" "${collector[@]}" "$RUNNER_TEMP/evals" all >>"$GITHUB_STEP_SUMMARY"
          install -D agg_eval_all.json --target-directory "$RUNNER_TEMP/artifacts/eval_results_all"
      - name: Install the artifact client
        run: npm install --no-save --ignore-scripts --prefix "$RUNNER_TEMP" @actions/artifact@2
      - name: Upload each folder
        uses: actions/github-script@v8
        with:
          script: |
            const [fs, path, temp] = [require("fs"), require("path"), process.env.RUNNER_TEMP];
            const { DefaultArtifactClient } = require(path.join(temp, "node_modules/@actions/artifact"));
            for (const name of fs.readdirSync(path.join(temp, "artifacts"))) {
              const folder = path.join(temp, "artifacts", name);
              const files = fs.readdirSync(folder, { recursive: true }).map((file) => path.join(folder, file));
              await new DefaultArtifactClient().uploadArtifact(name, files, folder);
            }
      - name: Ask for the ingest
        env:
          GH_TOKEN: ${{ secrets.INFX_FRONTEND_PAT }}
        # The dashboard is the repository of the same owner whose name ends in `-app`.
        run: |
          event=ingest-results
          if compgen -G "$RUNNER_TEMP/artifacts/bmk_agentic_*"; then event=ingest-agentic-results; fi
          gh api "repos/$GITHUB_REPOSITORY-app/dispatches" -f "event_type=$event" \
            -f "client_payload[source-run-id]=$GITHUB_RUN_ID" -f "client_payload[merge-run-id]=$GITHUB_RUN_ID" \
            -f "client_payload[run-id]=$GITHUB_RUN_ID" -f "client_payload[database-target]=production"
