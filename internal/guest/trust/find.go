package trust

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Places on Debian. Alpine has the first two as well.
const (
	// DefaultBundle is also where a system that has no bundle gets one.
	DefaultBundle = "/etc/ssl/certs/ca-certificates.crt"
	// LocalAnchors is what update-ca-certificates adds to the distribution's roots.
	LocalAnchors = "/usr/local/share/ca-certificates"
	// OpenSSLBundle is where OpenSSL looks. Before Debian 12 nothing is there, and it goes by an index of the roots instead.
	OpenSSLBundle = "/usr/lib/ssl/cert.pem"
)

// Bundles are where Linux systems keep their public roots.
var Bundles = []string{
	DefaultBundle,
	"/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Red Hat
	"/etc/ssl/ca-bundle.pem", // SUSE
	"/etc/ssl/cert.pem",      // Alpine, Arch
}

// anchorFolders are those of p11-kit on Red Hat, SUSE and Arch.
var anchorFolders = []string{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors", "/etc/ca-certificates/trust-source/anchors"}

// systemKeyStores are what the runtimes of a distribution link to.
var systemKeyStores = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"}

// javaHomes match where packages and the common images put a Java runtime.
var javaHomes = []string{"/usr/lib/jvm/*", "/usr/java/*", "/usr/local/*jdk*", "/opt/java/*", "/opt/*j[dr][ke]*", "/opt/conda/lib/jvm"}

// maxKeyStores bounds the work that a sandbox's files can cause.
const maxKeyStores = 16

// Find returns the stores that exist, each once, by a path with no symlink. env has the jobs' JAVA_HOME and PATH.
func Find(env []string) []Store {
	return slices.Concat(existing(Bundle, Bundles), existing(Anchors, anchorFolders), FindKeyStores(env))
}

// FindKeyStores is Find for those of Java.
func FindKeyStores(env []string) []Store {
	homes := homesIn(env)
	for _, pattern := range javaHomes {
		matches, _ := filepath.Glob(pattern)
		homes = append(homes, matches...)
	}
	paths := slices.Clone(systemKeyStores)
	for _, home := range homes {
		for _, name := range []string{"lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts"} {
			paths = append(paths, filepath.Join(home, name))
		}
	}
	// Any user may own a runtime's folder, and link from there to a key store that is for something else.
	stores := slices.DeleteFunc(existing(KeyStore, paths), func(s Store) bool { return !strings.Contains(filepath.Base(s.Path), "cacerts") })
	return stores[:min(len(stores), maxKeyStores)]
}

// homesIn returns JAVA_HOME, and the home of each java on the PATH.
func homesIn(env []string) (homes []string) {
	for _, entry := range env {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case "JAVA_HOME":
			homes = append(homes, value)
		case "PATH":
			for _, folder := range filepath.SplitList(value) {
				if program, ok := resolve(filepath.Join(folder, "java")); ok {
					homes = append(homes, filepath.Dir(filepath.Dir(program)))
				}
			}
		}
	}
	return homes
}

func existing(kind Kind, paths []string) (stores []Store) {
	for _, path := range paths {
		if path, ok := resolve(path); ok && !slices.Contains(stores, Store{kind, path}) {
			stores = append(stores, Store{kind, path})
		}
	}
	return stores
}

// resolve asks the kernel first, since most paths lead nowhere and that takes one call.
func resolve(path string) (string, bool) {
	if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
		return "", false
	}
	resolved, err := filepath.EvalSymlinks(path)
	return resolved, err == nil
}
