// Command bareproxy is httputil.ReverseProxy with nothing added but a pool of
// connections as large as throttle's. Its arguments are its port and the upstream's address.
package main

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

func main() {
	target := &url.URL{Scheme: "http", Host: os.Args[2]}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{MaxIdleConnsPerHost: 256},
	}))
}
