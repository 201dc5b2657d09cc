package config

import (
	"embed"
	"fmt"
)

//go:embed presets/*.yaml
var presets embed.FS

// Preset returns a commented file to start from: "coding", "analysis" or "tasks".
func Preset(name string) ([]byte, error) {
	data, err := presets.ReadFile("presets/" + name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("there is no preset %.40q; choose coding, analysis or tasks", name)
	}
	return data, nil
}
