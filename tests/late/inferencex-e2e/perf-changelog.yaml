- config-keys: ["*"]
  description: [First]
  pr-link: https://example.test/o/r/pull/1
