//go:build tools

package tools

import (
	"net"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
)

func TestNPMInAShellInstallsWhereItRunsAfterAnInstall(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	npm := ca.NPM(t, testregistry.Release{Name: "left", Version: "1.0.0"}, testregistry.Release{Name: "right", Version: "1.0.0"})
	s := profile{allow: []string{"registries"}, install: object{"ecosystems": []string{"node"}}, registries: object{"node": npm.Index}}.session(t, ca)
	s.OK(client.Install("node", "left"))
	s.Want("mkdir sub; for dir in sub /workspace; do (cd $dir; npm install --silent --no-audit right); done; ls -d sub/node_modules/* node_modules/*",
		"node_modules/right\nsub/node_modules/right\n")
	s.Want(`node --input-type=module -e 'await import("left"); await import("right")' >/dev/null`, "")
}

func TestNPMInAShellInstallsWhereItRunsAfterAGlobalInstall(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	npm := ca.NPM(t, testregistry.Release{Name: "left", Version: "1.0.0"}, testregistry.Release{Name: "right", Version: "1.0.0", Program: "right"})
	s := profile{allow: []string{npm.Host}, registries: object{"node": npm.Index}}.session(t, ca)
	s.Want("npm install --silent -g left && npm install --silent --no-audit right && ls node_modules && npx right", "right\nright 1.0.0\n")
}

func TestFetchReachesAListedAddressAndTheWorkersLocalhost(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	_, port, _ := net.SplitHostPort(ca.Serve(t, greet).Host)
	for _, name := range []string{"127.0.0.1", "localhost"} {
		host := net.JoinHostPort(name, port)
		s := profile{allow: []string{host}}.session(t, ca)
		s.Want(`find /tmp -mindepth 1 -delete; node -e 'fetch("https://`+host+`").then(r => r.text()).then(t => process.stdout.write(t))'`, greeting(""))
	}
}

func TestNodeAndCertificatesOutlastAnEmptiedTemp(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := profile{allow: []string{ca.NPM(t).Host}}.session(t, ca)
	s.Want(`find /tmp -mindepth 1 -delete; node -p 1 2>&1; test -s "$SSL_CERT_FILE" -a -z "$NODE_OPTIONS"`, "1\n")
}
