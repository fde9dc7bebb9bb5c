engine: sglang
setup_script: store.sh
roles: { agg: { args: { tensor-parallel-size: 8, speculative-algorithm: eagle } } }
