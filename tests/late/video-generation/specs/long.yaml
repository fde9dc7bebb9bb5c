frames: 240
