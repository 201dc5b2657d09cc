package config_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
)

func TestSnapshots_AStoreHasOneSpelling(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"jetstream": "", "s3://layers": "s3://layers", "s3://layers/": "s3://layers", "s3://a.b-c/x/y_1/": "s3://a.b-c/x/y_1"} {
		c := parse(t, "snapshots: {store: '"+text+"'}")
		wantSame(t, text, c.Snapshots.Store, want)
		wantSame(t, text+", as printed", parse(t, string(c.YAML())).Snapshots.Store, want)
	}
	for _, text := range []string{"s3", "s3://", "S3://layers", "s3://layers/../other", "s3://layers//x", "s3://key:secret@layers", "https://layers", "s3://layers?region=x"} {
		_, err := config.Parse(fileName, []byte("snapshots: {store: '"+text+"'}"))
		wantError(t, err, "snapshots.store")
	}
}
