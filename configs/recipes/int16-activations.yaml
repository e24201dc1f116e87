format: 2
description: 8-bit weights and 16-bit activations
default:
  activations: {bits: 16}
