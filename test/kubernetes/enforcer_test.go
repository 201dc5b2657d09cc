//go:build kubernetes

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

const testbed = "../testbed/testbed"

// The testbed's network plugin ignores NetworkPolicy. So these tests stand in for one that does not,
// with nftables rules in the testbed's own network namespace. They know only policies that deny all.
const enforcerRules = `table bridge enforcer
delete table bridge enforcer
table bridge enforcer {
	set from_node { type ipv4_addr; %s }
	set from_pods { type ipv4_addr; %s }
	chain input { type filter hook input priority 0; ip saddr @from_node drop; }
	chain forward { type filter hook forward priority 0; ip saddr @from_pods drop; ip daddr @from_pods drop; }
}
`

// An enforcement says what a policy cuts a pod off from. The node leads to the API server.
type enforcement struct{ node, pods bool }

// enforcements holds the namespaces in which a policy does not cut a pod off from both.
var enforcements sync.Map

// testbedTools is the folder of nft, or empty on any cluster but the testbed.
var testbedTools = sync.OnceValue(func() string {
	config, err := exec.Command(testbed, "k8s", "enter", "printenv", "KUBECONFIG").Output()
	if err != nil || strings.TrimSpace(string(config)) != os.Getenv("KUBECONFIG") {
		return ""
	}
	tools, _ := exec.Command(testbed, "tools").Output() // without it, no test can start a sandbox
	return strings.TrimSpace(string(tools))
})

func (n namespace) enforce(t *testing.T, e enforcement) {
	if testbedTools() == "" {
		t.Skip("only on the testbed can a test choose what the cluster enforces")
	}
	enforcements.Store(string(n), e)
}

// enforcePolicies keeps the rules up to date until stop is called, which removes them.
func enforcePolicies() (stop func()) {
	if testbedTools() == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var enforcer sync.WaitGroup
	enforcer.Go(func() {
		for applied := ""; ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			rules, err := currentRules(ctx)
			if err == nil && rules != applied {
				if err = nft(rules); err == nil {
					applied = rules
				}
			}
			if err != nil && ctx.Err() == nil {
				fmt.Fprintln(os.Stderr, "enforce network policies:", err)
			}
		}
	})
	return func() {
		cancel()
		enforcer.Wait()
		if err := nft("delete table bridge enforcer\n"); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

func nft(rules string) error {
	cmd := exec.Command(testbed, "k8s", "enter", filepath.Join(testbedTools(), "nft"), "-f", "-")
	cmd.Stdin = strings.NewReader(rules)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, said)
	}
	return nil
}

func currentRules(ctx context.Context) (string, error) {
	var allPods corev1.PodList
	var allPolicies networkingv1.NetworkPolicyList
	if err := listAll(ctx, "/api/v1/pods", &allPods); err != nil {
		return "", err
	}
	if err := listAll(ctx, "/apis/networking.k8s.io/v1/networkpolicies", &allPolicies); err != nil {
		return "", err
	}
	var fromNode, fromPods []string
	addresses := podAddresses()
	for _, policy := range allPolicies.Items {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil || len(policy.Spec.PolicyTypes) < 2 || len(policy.Spec.Ingress)+len(policy.Spec.Egress) > 0 {
			continue
		}
		e := enforcement{node: true, pods: true}
		if chosen, ok := enforcements.Load(policy.Namespace); ok {
			e, _ = chosen.(enforcement)
		}
		for _, pod := range allPods.Items {
			address := addresses[string(pod.UID)]
			if pod.Namespace != policy.Namespace || address == "" || !selector.Matches(labels.Set(pod.Labels)) {
				continue
			}
			if e.node {
				fromNode = append(fromNode, address)
			}
			if e.pods {
				fromPods = append(fromPods, address)
			}
		}
	}
	return fmt.Sprintf(enforcerRules, elements(fromNode), elements(fromPods)), nil
}

// podAddresses returns each pod's address by its UID, as the network plugin has recorded it. On a busy
// machine the API shows an address only after the pod's probe has given up waiting for the policy.
func podAddresses() map[string]string {
	addresses := map[string]string{}
	records, _ := filepath.Glob(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "var/lib/cni/results/testbed-*"))
	for _, path := range records {
		var record struct {
			CNIArgs [][2]string
			Result  struct {
				IPs []struct{ Address netip.Prefix }
			}
		}
		data, _ := os.ReadFile(path) // it may have gone, or be half written
		if json.Unmarshal(data, &record) != nil || len(record.Result.IPs) == 0 {
			continue
		}
		for _, arg := range record.CNIArgs {
			if arg[0] == "K8S_POD_UID" {
				addresses[arg[1]] = record.Result.IPs[0].Address.Addr().String()
			}
		}
	}
	return addresses
}

func elements(addresses []string) string {
	if len(addresses) == 0 {
		return ""
	}
	return "elements = { " + strings.Join(addresses, ", ") + " };"
}

func listAll(ctx context.Context, path string, into any) error {
	config, err := adminConfig()
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}
