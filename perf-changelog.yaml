- config-keys:
    - gzip-text
    - gzip-numbers
    - gunzip-text
  description:
    - "Measure gzip by level and by concurrency"
  pr-link: XXX

- config-keys:
    - gzip-text
    - gzip-numbers
    - gunzip-text
  description:
    - "Build each corpus once, at half the size, and take five samples"
  rerun: false
  pr-link: XXX
