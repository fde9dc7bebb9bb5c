length: 3.1
