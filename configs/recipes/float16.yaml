format: 2
description: float16 throughout, but for what overflows or does harm; data shows which that is
default:
  mode: float
remainder: float16
