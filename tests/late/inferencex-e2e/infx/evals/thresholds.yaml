task: 0.8
