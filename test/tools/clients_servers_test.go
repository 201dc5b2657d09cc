//go:build tools

package tools

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gorilla/websocket"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

var greet = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, greeting(r.Header.Get("X-Token")))
})

var greetOverWebSocket = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	for _, _, err := conn.ReadMessage(); err == nil; _, _, err = conn.ReadMessage() {
		_ = conn.WriteMessage(websocket.TextMessage, []byte(greeting(r.Header.Get("X-Token"))))
	}
})

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// hostOf returns a name with a listener's port. The broker takes each name under .localhost for loopback.
func hostOf(name string, listener net.Listener) string {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return net.JoinHostPort(name, port)
}

func servePlain(t *testing.T) (host string) {
	server := httptest.NewServer(greet)
	t.Cleanup(server.Close)
	return hostOf("plain.localhost", server.Listener)
}

func serveGRPC(t *testing.T, ca *testregistry.CA, name string) (host string) {
	answer := func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(wrapperspb.StringValue)); err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(greeting(strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-token"), ","))))
	}
	secure := credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{ca.Certificate(t, name)}})
	server, listener := grpc.NewServer(grpc.Creds(secure), grpc.UnknownServiceHandler(answer)), listen(t)
	go func() { _ = server.Serve(listener) }() // it ends at Stop
	t.Cleanup(server.Stop)
	return hostOf(name, listener)
}

// An sshServer serves one git repository to one key.
type sshServer struct {
	host string
	// clientKey and knownHost are the content of a user's two files.
	clientKey, knownHost string
}

func newSSHKey(t *testing.T) (signer ssh.Signer, file string) {
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err = ssh.NewSignerFromKey(key)
	check(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	check(t, err)
	return signer, string(pem.EncodeToMemory(block))
}

func serveSSH(t *testing.T) sshServer {
	repository := t.TempDir()
	check(t, os.WriteFile(filepath.Join(repository, "README"), []byte(greeting("")), 0o644))
	commit := exec.Command("sh", "-c", "git init -q && git add README && git -c user.name=Test -c user.email=test@example.test commit -qm 'Add a README'")
	commit.Dir, commit.Env = repository, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	mustRun(t, commit)

	hostKey, _ := newSSHKey(t)
	clientKey, clientFile := newSSHKey(t)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), clientKey.PublicKey().Marshal()) {
			return nil, errors.New("the key is not known")
		}
		return new(ssh.Permissions), nil
	}}
	config.AddHostKey(hostKey)

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	listener := listen(t)
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { uploadPack(conn, config, repository) })
		}
	})
	host := hostOf("git.localhost", listener)
	return sshServer{host: host, clientKey: clientFile, knownHost: knownhosts.Line([]string{host}, hostKey.PublicKey())}
}

// uploadPack answers any command on a connection with git's own server.
func uploadPack(conn net.Conn, config *ssh.ServerConfig, repository string) {
	defer conn.Close()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for opening := range channels {
		channel, requests, err := opening.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			_ = request.Reply(request.Type == "exec", nil)
			if request.Type != "exec" {
				continue
			}
			var exit struct{ Status uint32 }
			git := exec.Command("git", "upload-pack", repository)
			git.Stdout, git.Stderr = channel, channel.Stderr()
			// Run would wait for a Stdin to end, and the client keeps it open until it has the status.
			if stdin, err := git.StdinPipe(); err == nil {
				go func() { _, _ = io.Copy(stdin, channel); stdin.Close() }()
			}
			if git.Run() != nil {
				exit.Status = 1
			}
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit))
			_ = channel.Close()
		}
	}
}

// servePostgreSQL starts the server whose programs test/tools/with has found.
func servePostgreSQL(t *testing.T) (host string) {
	data := t.TempDir()
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(os.Getenv("SANDYARD_TEST_POSTGRESQL"), name), append([]string{"-D", data}, args...)...)
		// It refuses to run as root. In a namespace of its own, the test's user has another id.
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: 65534, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: 65534, HostID: os.Getegid(), Size: 1}},
		}
		return cmd
	}
	mustRun(t, command("initdb", "--username=agent", "--auth=trust", "--no-locale", "--no-sync"))

	_, port, _ := net.SplitHostPort(rig.FreeAddress())
	server := command("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-c", "jit=off")
	server.Stderr = t.Output()
	check(t, server.Start())
	t.Cleanup(func() { check(t, errors.Join(server.Process.Signal(syscall.SIGINT), server.Wait())) })
	providertest.Eventually(t, "PostgreSQL to start", func() bool {
		status, _ := os.ReadFile(filepath.Join(data, "postmaster.pid"))
		return bytes.Contains(status, []byte("\nready"))
	})
	return "db.localhost:" + port
}

func mustRun(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}
