package statuspage_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/statuspage"
)

func ExampleHandler() {
	transport, err := throttle.New(providers.GitHub())
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/throttle", statuspage.Handler(transport))

	fmt.Println(serve(mux, http.MethodGet, "/debug/throttle", "text/html").Header().Get("Content-Type"))
	fmt.Println(serve(mux, http.MethodGet, "/debug/throttle?format=json", "").Header().Get("Content-Type"))
	// Output:
	// text/html; charset=utf-8
	// application/json
}
