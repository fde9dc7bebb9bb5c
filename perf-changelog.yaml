- config-keys:
    - gzip-text
    - gzip-numbers
    - gunzip-text
  description:
    - "Measure gzip by level and by concurrency"
  pr-link: XXX
