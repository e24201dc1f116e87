package gptq

var BlockDamping = blockDamping
