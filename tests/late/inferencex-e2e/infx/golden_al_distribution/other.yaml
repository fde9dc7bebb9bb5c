length: 2.4
