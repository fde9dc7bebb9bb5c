labels:
  lab: [lab_0]
