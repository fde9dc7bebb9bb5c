# The files of known programs. The first entry that fits a file applies. `Format` in mod.rs describes the fields.

- name: hyperfine
  has: [results.0.command, results.0.median|results.0.mean]
  rows: { at: results }
  also-by: [command, parameters]
  reader: hyperfine
  metrics:
    seconds: { path: median|mean, unit: s, better: lower, repetitions: times, settled-by: cpu_seconds }
  mean: mean

- name: Google Benchmark
  has: [context, benchmarks]
  rows: { at: benchmarks, by: [name] }
  reader: google-benchmark
  metrics:
    seconds: { path: real_time, better: lower, settled-by: cpu_time }

- name: pytest-benchmark
  has: [machine_info, benchmarks]
  rows: { at: benchmarks, by: [fullname] }
  metrics:
    seconds: { path: stats.median, unit: s, better: lower, repetitions: stats.data }
  mean: stats.mean

- name: lm-evaluation-harness
  has: [results]
  rows: { at: results.* }
  also-by: [model_name, n-shot]
  reader: lm-eval
  beside: ["**/samples_*.jsonl"]

- name: InferenceX
  scenario: fixed-seq-len
  has: [tput_per_gpu]
  also-by: [conc]
  metrics:
    median_intvty: { better: higher, label: Median interactivity (tokens/s per user) }
    tput_per_gpu: { better: higher, label: Throughput per GPU (tokens/s) }
    median_ttft: { unit: s, better: lower }
  axes: { x: median_intvty, y: tput_per_gpu, is-frontier: true }

- name: InferenceX
  scenario: agentic-coding
  has: [request_metrics.throughput.per_gpu.total_tput_tps]
  also-by: [conc]
  metrics:
    request_metrics.latency.intvty.p90: { better: higher, label: P90 interactivity (tokens/s per user) }
    request_metrics.throughput.per_gpu.total_tput_tps: { better: higher, label: Throughput per GPU (tokens/s) }
    request_metrics.latency.ttft.p90: { better: lower, label: P90 time to first token (s) }
  axes:
    x: request_metrics.latency.intvty.p90
    y: request_metrics.throughput.per_gpu.total_tput_tps
    is-frontier: true

# Its file has no count of the requests that failed, so a fall in those that completed stands for that.
- name: SGLang
  has: [output_throughput, total_output_tokens_retokenized|median_e2e_latency_ms|server_info]
  also-by: [max_concurrency, request_rate, random_input_len, random_output_len, dataset_name, tag]
  outcomes: { passed: completed }
  metrics:
    output_throughput: { unit: tokens/s, better: higher }
    median_ttft_ms: { better: lower }
    median_tpot_ms: { better: lower }
    median_e2e_latency_ms: { better: lower }
    completed: { better: higher, tolerance: 0% }
  axes: { x: max_concurrency|request_rate, y: output_throughput }

- name: vLLM
  has: [output_throughput, num_prompts|endpoint_type|model_id, backend|completed]
  also-by: [max_concurrency, request_rate, burstiness, label, model_id, num_prompts]
  outcomes: { passed: completed, failed: failed, total: num_prompts }
  beside: ["**/*.pytorch.json"]
  metrics:
    output_throughput: { unit: tokens/s, better: higher }
    request_goodput: { path: "request_goodput|request_goodput:", unit: requests/s, better: higher }
    median_ttft_ms: { better: lower }
    median_tpot_ms: { better: lower }
    median_e2el_ms: { better: lower }
  axes: { x: max_concurrency|request_rate, y: output_throughput }

- name: AIPerf
  has: [aiperf_version|input_config|request_count.unit, request_latency|request_throughput|error_request_count]
  also-by:
    - input_config.phases.-1.concurrency
    - input_config.phases.-1.rate
    - input_config.loadgen.concurrency
    - input_config.loadgen.request_rate
    - input_config.datasets.0.prompts
    - input_config.models.items.0.name
  outcomes: { passed: request_count.avg, failed: error_request_count.avg }
  beside:
    - "**/{inputs,run_config,.aiperf_results_ready}.json"
    - "**/profile_export*.{jsonl,csv}"
    - "**/*_{aggregate,timeslices}.json"
    - "**/{server_metrics,gpu_telemetry}*"
  metrics:
    output_token_throughput: { path: output_token_throughput.avg, better: higher }
    goodput: { path: goodput.avg, better: higher }
    time_to_first_token: { path: time_to_first_token.p50|time_to_first_token.avg, better: lower }
    inter_token_latency: { path: inter_token_latency.p50|inter_token_latency.avg, better: lower }
    request_latency: { path: request_latency.p50|request_latency.avg, better: lower }
  axes: { x: input_config.phases.-1.concurrency|input_config.loadgen.concurrency, y: output_token_throughput }

- name: GuideLLM
  has: [benchmarks.0.metrics.time_to_first_token_ms|benchmarks.0.metrics.requests_per_second]
  rows: { at: benchmarks }
  also-by: [strategy.type_, strategy.streams, strategy.rate, strategy.max_concurrency]
  reader: guidellm
  outcomes:
    passed: metrics.request_totals.successful|request_totals.successful
    failed: metrics.request_totals.errored|request_totals.errored
  beside: ["**/benchmarks.csv"]
  metrics:
    output_tokens_per_second: { path: metrics.output_tokens_per_second.successful.mean, better: higher }
    time_to_first_token_ms:
      path: metrics.time_to_first_token_ms.successful.median|metrics.time_to_first_token_ms.successful.mean
      better: lower
    inter_token_latency_ms:
      path: metrics.inter_token_latency_ms.successful.median|metrics.inter_token_latency_ms.successful.mean
      better: lower
    request_latency:
      path: metrics.request_latency.successful.median|metrics.request_latency.successful.mean
      unit: s
      better: lower
  axes: { x: strategy.streams|strategy.rate, y: output_tokens_per_second }

- name: llama-bench
  has: [n_prompt, n_gen, avg_ts]
  rows: { by: [n_prompt, n_gen] }
  also-by:
    [model_filename, n_depth, n_threads, n_gpu_layers, n_cpu_moe, n_batch, n_ubatch, flash_attn, type_k, type_v,
     main_gpu, tensor_split, poll, cpu_strict, no_kv_offload, use_mmap, use_direct_io, embeddings, no_op_offload, no_host]
  metrics:
    avg_ts: { label: Speed (tokens/s), unit: tokens/s, better: higher, repetitions: samples_ts, noise: stddev_ts }
  axes: { x: n_threads|n_depth, y: avg_ts }

- name: NVBench
  has: [meta.version.nvbench|devices, benchmarks.0.states]
  rows: { at: benchmarks.*.states, by: [benchmarks.*.name, name] }
  reader: nvbench
  metrics:
    seconds: { path: nv/cold/time/gpu/mean|nv/cpu_only/time/cpu/mean, unit: s, better: lower, noise: stdev }
    batch_seconds: { path: nv/batch/time/gpu/mean, unit: s, better: lower, noise: stdev }

- name: Criterion
  has: [mean.point_estimate, median.point_estimate, median_abs_dev|std_dev]
  reader: criterion
  beside: ["**/{benchmark,sample,tukey}.json", "**/{base,change}/estimates.json", "**/raw.csv"]
  metrics:
    seconds: { path: median.point_estimate, unit: ns, better: lower, noise: median.standard_error }
  mean: mean.point_estimate

# text.rs makes this of what Criterion, Divan, Rust's harness, Google Benchmark, pytest-benchmark and hyperfine print.
- name: the benchmark
  has: [printed_times]
  rows: { at: printed_times, by: [name] }
  also-by: [group]
  metrics:
    seconds: { path: time, better: lower, noise: standard_error }

# ixbuild's own timing of a job that has no outputs.
- name: the timer
  has: [timed_by, wall_seconds]
  metrics:
    wall_seconds: { unit: s, better: lower }
    cpu_seconds: { unit: s, better: lower, tolerance: 10%, negligible-below: 0.1 }
    peak_mb: { unit: MB, better: lower, tolerance: 10%, negligible-below: 16 }

- name: go test
  has: [go_test]
  rows: { at: go_test, by: [name] }
  also-by: [pkg]
  outcomes: { passed: passed, failed: failed }
  metrics:
    ns/op: { better: lower }
    B/op: { better: lower }
    allocs/op: { better: lower }

# Whether a score is better higher follows from its `scoreUnit`.
- name: JMH
  has: [benchmark, primaryMetric]
  rows: { by: [benchmark, params] }
  also-by: [mode, threads]
  metrics:
    score: { path: primaryMetric.score, repetitions: primaryMetric.rawData.* }
