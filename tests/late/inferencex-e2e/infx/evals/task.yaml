shots: 5
