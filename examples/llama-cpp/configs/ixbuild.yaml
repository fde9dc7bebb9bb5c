command: bash benchmarks/serve.sh
outputs: [agg_result.json]
optional-outputs: [server.log]
# The model is git-ignored, so it is declared. Its content enters the fingerprint.
inputs: [$MODEL]
