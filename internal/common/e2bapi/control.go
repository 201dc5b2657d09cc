// Package e2bapi has the messages of E2B's API, which the gateway serves and the e2b provider calls.
package e2bapi

import "time"

// The headers that say who calls, and which sandbox is meant.
const (
	HeaderAPIKey       = "X-API-Key"
	HeaderSandbox      = "E2b-Sandbox-Id"
	HeaderPort         = "E2b-Sandbox-Port"
	HeaderAccessToken  = "X-Access-Token"
	HeaderTrafficToken = "E2B-Traffic-Access-Token"
	HeaderNextToken    = "X-Next-Token"
)

// The states of a sandbox.
const (
	Running = "running"
	Paused  = "paused"
)

// AllTraffic is the one entry of DenyOut that lets AllowOut name domains.
const AllTraffic = "0.0.0.0/0"

// A NewSandbox asks for one. Timeout is in seconds.
type NewSandbox struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int32            `json:"timeout,omitempty"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	EnvVars             map[string]string `json:"envVars,omitempty"`
	Secure              *bool             `json:"secure,omitempty"`
	AllowInternetAccess *bool             `json:"allow_internet_access,omitempty"`
	Network             Network           `json:"network,omitzero"`
	AutoPause           bool              `json:"autoPause,omitempty"`
	AutoPauseMemory     *bool             `json:"autoPauseMemory,omitempty"`
	AutoResume          struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume,omitzero"`
}

// A Network confines a sandbox. What it allows beats what it denies.
type Network struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

// A Lifetime is in seconds from now.
type Lifetime struct {
	Timeout *int32 `json:"timeout,omitempty"`
}

// A Sandbox describes one. A list leaves the tokens out.
type Sandbox struct {
	SandboxID           string            `json:"sandboxID"`
	TemplateID          string            `json:"templateID"`
	ClientID            string            `json:"clientID"`
	EnvdVersion         string            `json:"envdVersion"`
	EnvdAccessToken     string            `json:"envdAccessToken,omitempty"`
	TrafficAccessToken  string            `json:"trafficAccessToken,omitempty"`
	Domain              string            `json:"domain,omitempty"`
	StartedAt           time.Time         `json:"startedAt"`
	EndAt               time.Time         `json:"endAt"`
	State               string            `json:"state"`
	CPUCount            int               `json:"cpuCount"`
	MemoryMB            int               `json:"memoryMB"`
	DiskSizeMB          int               `json:"diskSizeMB"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	AllowInternetAccess *bool             `json:"allowInternetAccess,omitempty"`
	Network             Network           `json:"network,omitzero"`
	Lifecycle           struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

// An Error is the body of a plain HTTP failure. The SDKs go by its Code, which repeats the status.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }
