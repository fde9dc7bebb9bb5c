command: bash job.sh
outputs: [result.json]
