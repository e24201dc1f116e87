format: 2
description: 8-bit weights, with activation ranges found on every run; needs no data
default:
  mode: dynamic
