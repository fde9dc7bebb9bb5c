telemetry: { enabled: true, every: 500 }
