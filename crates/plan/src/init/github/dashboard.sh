#!/usr/bin/env bash
# Usage: dashboard.sh EXPORT [BATCH OUT]
# Lists the batches of an export, or lays one out as the artifacts that InferenceX's dashboard ingests, a folder each.
# A batch holds whole curves of one dataset, since an ingest takes no more. Its 160 points make at most 480
# artifacts, and a GitHub job may upload 500.
set -euo pipefail
shopt -s nullglob

export=$1
# shellcheck disable=SC2016 # The variables are jq's.
functions='
  def datasets: [.[].rows[].dataset // empty | .hf_dataset_name? // tojson] | unique;
  def pack: reduce .[] as $curve ([]; if . != [] and (.[-1] + $curve | length) <= 160 then .[-1] += $curve else . + [$curve] end);
  def batches: .points | map(select(.params."scenario-type" != "video-generation"))
    | group_by(.provenance.curve) | group_by(datasets) | map(pack[]);
  def rows: .provenance as $ixbuild | .rows | map(. + {$ixbuild});'
if (($# == 1)); then
  exec jq "$functions batches | keys[]" "$export/results.json"
fi

out=$3
batch=$(jq --compact-output --argjson number "$2" "$functions"' batches[$number]
  | if datasets | length > 1 then error("a curve mixes the datasets \(datasets); measure it again") else . end' "$export/results.json")

# Usage: copy ARTIFACT FILE...
copy() {
  local file
  for file in "${@:2}"; do
    if [[ -e $file ]]; then mkdir -p "$out/$1" && cp -R "$file" "$out/$1"; fi
  done
}

mkdir -p "$out/results_bmk"
jq "$functions"' map(select(.kind == "throughput") | rows[])' <<<"$batch" >"$out/results_bmk/agg_bmk.json"
while read -r point; do
  folder=$export/$(jq -r .folder <<<"$point")
  name=$(jq -r '.job | gsub("[^A-Za-z0-9.-]"; "_")' <<<"$point")
  case $(jq -r '"\(.kind) \(.params."scenario-type")"' <<<"$point") in
    eval*)
      copy "${folder##*/}" "$folder"/{meta_env.json,results*.json,sample*.jsonl}
      continue
      ;;
    *agentic-coding)
      artifact=bmk_agentic_$name
      copy "agentic_$name" "$folder"/results/* "$folder"/LOGS/agentic/*
      ;;
    *) artifact=bmk_$name ;;
  esac
  # The dashboard finds a multi-node row's trace by the concurrency in its file's name.
  mkdir -p "$out/$artifact"
  number=0
  while read -r row; do
    number=$((number + 1))
    suffix=$(jq -r 'if .is_multinode then "_conc\(.conc | numbers)" else "" end' <<<"$row")
    echo "$row" >"$out/$artifact/${name}_$number$suffix.json"
  done < <(jq --compact-output "$functions rows[]" <<<"$point")
  copy "server_logs_$name" "$folder/server.log" "$folder"/results/*.log
done < <(jq --compact-output '.[]' <<<"$batch")

# No entry is marked `evals-only` here, since one would make the dashboard skip every throughput row.
mkdir -p "$out/changelog-metadata"
jq --argjson keys "$(jq '[.[].provenance.key] | unique' <<<"$batch")" '{
  base_ref: .change.base, head_ref: .change.head,
  entries: [.change.entries[]? | ."config-keys" -= (."config-keys" - $keys) | select(."config-keys" != [])]
}' "$export/results.json" >"$out/changelog-metadata/changelog_metadata.json"
