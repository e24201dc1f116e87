format: 1
description: found by qtool tune
default:
  rounding: gptq
rules:
  - name: gate
    float: true
  - name: body
    float: true
