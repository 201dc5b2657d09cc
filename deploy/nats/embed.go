// Package natsfiles carries this folder's configuration into the programs.
package natsfiles

import _ "embed" // for the files

// Single configures a lone server.
//
//go:embed single.conf
var Single []byte

// Cluster configures one of three or more.
//
//go:embed cluster.conf
var Cluster []byte
