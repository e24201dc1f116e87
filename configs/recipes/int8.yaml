format: 2
description: 8-bit weights, and activations in the backend's default type with ranges from calibration
