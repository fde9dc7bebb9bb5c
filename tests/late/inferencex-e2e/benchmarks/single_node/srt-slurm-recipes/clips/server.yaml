services: [{ name: video, nodes: 1, command: [python3, -m, infx.bench, video, serve] }]
