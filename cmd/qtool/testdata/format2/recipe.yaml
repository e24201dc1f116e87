format: 2
extends: int8
aim_sqnr: 15
steps: {choose: true, weigh_clipping: true}
learning: {epochs: 2}
rules:
  - {name: body, mode: storage}
  - {name: stem, percentile: 90}
