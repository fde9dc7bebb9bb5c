benchmark:
  command: python3 -m infx.bench video
