// Command quickstart is the README's first program. It makes ten calls to the
// API at $GITHUB_API_URL, or else to GitHub itself.
package main

import (
	"cmp"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

func main() {
	t, err := throttle.New(providers.GitHub(), throttle.WithLogger(slog.Default()))
	if err != nil {
		log.Fatal(err)
	}
	client := t.Client() // an *http.Client, for any SDK

	api := cmp.Or(os.Getenv("GITHUB_API_URL"), "https://api.github.com")
	for i := range 10 {
		resp, err := client.Get(fmt.Sprintf("%s/repos/golang/go/issues/%d", api, i+1))
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
}
