package etag_test

import (
	"log"
	"os"
	"path/filepath"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/providers"
)

func ExampleMemory() {
	transport, err := throttle.New(providers.GitHub(), throttle.WithCache(etag.Memory(64<<20)))
	if err != nil {
		log.Fatal(err)
	}
	_ = transport.Client()
}

func ExampleDir() {
	home, err := os.UserCacheDir()
	if err != nil {
		log.Fatal(err)
	}
	cache, err := etag.Dir(filepath.Join(home, "myprogram"), 1<<30)
	if err != nil {
		log.Fatal(err)
	}
	transport, err := throttle.New(providers.GitHub(), throttle.WithCache(cache))
	if err != nil {
		log.Fatal(err)
	}
	_ = transport.Client()
}
