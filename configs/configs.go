// Package configs embeds the backends and recipes that ship with qtool.
package configs

import "embed"

// Files holds backends/NAME.yaml and recipes/NAME.yaml.
//
//go:embed backends/*.yaml recipes/*.yaml
var Files embed.FS
