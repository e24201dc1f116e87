format: 2
description: Static integers wherever the backend has them, for tests that are not about the choice of layers
default: {mode: static}
