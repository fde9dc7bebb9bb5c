telemetry: { enabled: true, every: 1000 }
