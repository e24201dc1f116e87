format: 2
name: board
extends: onnxruntime
workarounds: [ort-shield-float-layers]
storage: {type: int8, min: -127, max: 127}
costs:
  tables:
    - name: board
      rows:
        - {op: Conv, mode: static, ns: {call: 100000}}
        - {op: Conv, ns: {call: 400000}}
