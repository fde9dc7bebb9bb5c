base: { zeta: on, alpha: 0.80 }
override_1: { tp: 4 }
override_2: { tp: 8 }
