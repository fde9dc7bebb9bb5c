- config-keys: [kept]
  description: [First]
  pr-link: XXX
