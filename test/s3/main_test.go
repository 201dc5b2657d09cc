//go:build s3 && linux

// Package s3 keeps snapshots in a real server of S3's protocol, which it starts on loopback.
package s3

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

var (
	binDir = os.Getenv("SANDYARD_TEST_BIN")
	check  = testfleet.Check
	// awsEnv points the SDK at the server, and keeps it from looking anywhere else.
	awsEnv []string
)

func TestMain(m *testing.M) {
	if err := serve(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(m *testing.M) error {
	if !filepath.IsAbs(binDir) {
		return fmt.Errorf("SANDYARD_TEST_BIN is %q, and not the programs' absolute path; `make test-s3` sets it", binDir)
	}
	dir, err := os.MkdirTemp("", "minio")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	address, secret := rig.FreeAddress(), rand.Text()
	awsEnv = []string{
		"AWS_ENDPOINT_URL=http://" + address, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=sandyard", "AWS_SECRET_ACCESS_KEY=" + secret,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_PROFILE=", "AWS_SESSION_TOKEN=",
		"AWS_ENDPOINT_URL_S3=http://" + address,
	}
	for _, pair := range awsEnv {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	server := exec.Command("minio", "server", "--quiet", "--address", address, filepath.Join(dir, "data"))
	server.Env = []string{"HOME=" + dir, "MINIO_ROOT_USER=sandyard", "MINIO_ROOT_PASSWORD=" + secret, "MINIO_UPDATE=off", "MINIO_BROWSER=off"}
	server.Stderr, server.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		return err
	}
	m.Run()
	_ = server.Process.Kill()
	_ = server.Wait()
	return nil
}

// A testBucket is a new bucket, seen without the product's code.
type testBucket struct {
	t      *testing.T
	client *s3.Client
	name   *string
}

func newBucket(t *testing.T) testBucket {
	settings, err := awsconfig.LoadDefaultConfig(t.Context(), awsconfig.WithRetryMaxAttempts(1))
	check(t, err)
	b := testBucket{t, s3.NewFromConfig(settings, func(o *s3.Options) { o.UsePathStyle = true }), new(strings.ToLower(rand.Text()))}
	testfleet.Await(t, "the server to make a bucket", func() bool {
		_, err := b.client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: b.name})
		return err == nil
	})
	return b
}

func (b testBucket) location() string { return "s3://" + *b.name + "/some/prefix" }

func (b testBucket) objects() []types.Object {
	b.t.Helper()
	listed, err := b.client.ListObjectsV2(b.t.Context(), &s3.ListObjectsV2Input{Bucket: b.name})
	check(b.t, err)
	return listed.Contents
}

func (b testBucket) empty() {
	b.t.Helper()
	for _, object := range b.objects() {
		_, err := b.client.DeleteObject(b.t.Context(), &s3.DeleteObjectInput{Bucket: b.name, Key: object.Key})
		check(b.t, err)
	}
}
