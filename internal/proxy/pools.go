package proxy

import (
	"net/http"
	"sync"
)

// NewBase returns the pool of connections to upstreams.
func NewBase() *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 1024, 256 // the default of 2 would dial for most calls of a batch
	base.DisableCompression = true                          // that is between the caller and the upstream
	return base
}

// bufferPool spares each reply a new buffer.
type bufferPool struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*copyBuffer); ok {
		return b[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*copyBuffer)(b)) }
