frames: 24
