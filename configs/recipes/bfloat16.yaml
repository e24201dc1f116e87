format: 2
description: bfloat16 throughout, but for what does harm; data shows which that is
default:
  mode: float
remainder: bfloat16
