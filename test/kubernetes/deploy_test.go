//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func output(t *testing.T, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	said, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(said))
}

// fleetImage returns an image with the programs under test and nats-server, and kubectl's path.
func fleetImage(t *testing.T) (image, kubectl string) {
	if image := os.Getenv("TESTBED_FLEET_IMAGE"); image != "" {
		return image, "kubectl"
	}
	server, err := rig.NATSServer()
	check(t, err)
	files := []string{server}
	for _, name := range []string{"guest", "worker", "submit"} {
		files = append(files, filepath.Join(binDir, name))
	}
	return output(t, append([]string{testbed, "k8s", "image"}, files...)...), filepath.Join(output(t, testbed, "tools"), "kubectl")
}

// The testbed has no cluster DNS, so each server gets a Service, and the fleet's files name its address.
const serverService = `{apiVersion: v1, kind: Service, metadata: {name: nats-%d, namespace: sandyard}, spec: {
  publishNotReadyAddresses: true, selector: {statefulset.kubernetes.io/pod-name: nats-%[1]d}, ports: [{name: c, port: 4222}, {name: r, port: 6222}]}}`

const agentPod = `{apiVersion: v1, kind: Pod, metadata: {name: agent, namespace: sandyard}, spec: {
  terminationGracePeriodSeconds: 0, securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}},
  volumes: [{name: creds, secret: {secretName: agent}}],
  containers: [{name: agent, image: %q, command: [submit, batch], stdin: true, resources: {limits: {memory: 256Mi}},
    env: [{name: SANDYARD_CREDS, value: /creds/agent.creds}], volumeMounts: [{name: creds, mountPath: /creds}],
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}`

// It is not parallel: five servers start at once, and their probes have deadlines.
func TestDeployedFleetLosesNothingInARolloutRestart(t *testing.T) {
	image, program := fleetImage(t)
	dir := t.TempDir()
	kubectl := func(args ...string) string {
		t.Helper()
		return output(t, append([]string{program, "--cache-dir", dir}, args...)...)
	}
	write := func(name, content string) string {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	edit := func(name string, pairs ...string) {
		content, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		write(name, strings.NewReplacer(pairs...).Replace(string(content)))
	}
	check(t, os.CopyFS(dir, os.DirFS("../../deploy/kubernetes")))
	repository, tag, _ := strings.Cut(image, ":")
	ours := fmt.Sprintf("newName: %s, newTag: %q", repository, tag)
	edit("kustomization.yaml", "newTag: 2.15-alpine", ours, "newTag: latest", ours)
	edit("config.yaml", "image: sandyard-base", "image: "+baseImage, "guest_image: sandyard-worker", "guest_image: "+image)

	kubectl("create", "--save-config", "-f", filepath.Join(dir, "namespaces.yaml")) // so a fleet that is there already fails the test
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(kubectl("get", "pods", "-A"), kubectl("-n", "sandyard", "get", "events"))
			t.Log(kubectl("-n", "sandyard", "logs", "--ignore-errors", "-l", "app.kubernetes.io/name", "--prefix"))
		}
		kubectl("delete", "--wait=false", "-f", filepath.Join(dir, "namespaces.yaml"))
	})
	initFleet := []string{filepath.Join(binDir, "yardctl"), "init", filepath.Join(dir, "fleet"), "--storage", "18GiB"}
	for i := range 3 {
		address := kubectl("create", "-f", write("service", fmt.Sprintf(serverService, i)), "-o", "jsonpath={.spec.clusterIP}")
		initFleet = append(initFleet, "--url", "tls://"+address)
	}
	output(t, initFleet...)
	kubectl("apply", "-k", dir)
	kubectl("apply", "--dry-run=server", "-f", filepath.Join(dir, "autoscaling.yaml"))
	kubectl("-n", "sandyard", "rollout", "status", "--timeout", "3m", "deployment/worker")
	kubectl("-n", "sandyard", "create", "secret", "generic", "agent", "--from-file", filepath.Join(dir, "fleet/agents/default/agent.creds"))
	kubectl("create", "-f", write("agent", fmt.Sprintf(agentPod, image)))
	kubectl("-n", "sandyard", "wait", "--for", "condition=Ready", "--timeout", "2m", "pod/agent")

	submit := []string{"-n", "sandyard", "exec", "-i", "agent", "--", "submit", "run"}
	stdin, typist, err := os.Pipe()
	check(t, err)
	defer stdin.Close()
	cmd := exec.Command(program, append(submit, "--stdin", "--", "echo once >> tally; echo up; cat; exit 7")...)
	cmd.Stdin = stdin
	job := providertest.Start(t, cmd)
	job.Await("up")
	kubectl(append(submit, "--detach", "--", "echo queued >> tally")...)

	old := strings.Fields(kubectl("-n", "sandyard", "get", "pods", "-o", "name", "-l", "app.kubernetes.io/name=sandyard-worker"))
	kubectl("-n", "sandyard", "rollout", "restart", "deployment/worker")
	kubectl(append([]string{"-n", "sandyard", "wait", "--for", "delete", "--timeout", "2m"}, old...)...)
	_, err = typist.WriteString("late\n")
	check(t, err)
	typist.Close()
	job.Wait().Want(7, "up\nlate\n")
	if tally := kubectl(append(submit, "--", "cat tally")...); tally != "once\nqueued" {
		t.Errorf("the tally is %q", tally)
	}
}
