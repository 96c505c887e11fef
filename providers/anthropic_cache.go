package providers

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

const (
	cacheControl = "cache_control"

	// Anthropic caches a prefix for five minutes from its last use, or an hour on
	// request, and no model caches one that is shorter than 1,024 tokens.
	cacheLife, longCacheLife = 5 * time.Minute, time.Hour
	minCachedTokens          = 1024

	maxCachedPrefixes = 4096
)

// promptCache mirrors Anthropic's cache of prompts, whose reads count against no
// limit. It keeps only hashes. A prefix is taken for cached from the moment that a
// call with it is routed, or a batch that is queued at once would pay for it each time.
type promptCache struct {
	mu      sync.Mutex
	expires map[uint64]time.Time // by the hash of a prefix
}

// prefix is a prompt up to the end of one of its blocks.
type prefix struct {
	hash   uint64
	tokens int
	life   time.Duration // 0 unless the block asks to be cached
}

// read returns the tokens that a call finds in the cache, and notes what it adds.
func (c *promptCache) read(owner Scope, model string, body []byte) (tokens int) {
	prefixes, now := prefixesOf(owner, model, string(body)), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.expires) >= maxCachedPrefixes {
		maps.DeleteFunc(c.expires, func(_ uint64, at time.Time) bool { return !now.Before(at) })
	}
	if c.expires == nil || len(c.expires) >= maxCachedPrefixes {
		c.expires = make(map[uint64]time.Time)
	}
	// A conversation moves its mark forward, so a cached prefix may end before it.
	longest := 0
	for _, p := range prefixes {
		if now.Before(c.expires[p.hash]) {
			longest = p.tokens
		}
		if p.life > 0 && p.tokens >= minCachedTokens {
			tokens, c.expires[p.hash] = longest, now.Add(p.life)
		}
	}
	return tokens
}

var prefixSeed = maphash.MakeSeed()

// prefixesOf lists a prompt's prefixes in the order of the cache: tools, system, messages.
func prefixesOf(owner Scope, model, body string) (prefixes []prefix) {
	var (
		h      maphash.Hash
		tokens int
	)
	h.SetSeed(prefixSeed)
	h.WriteString(owner.Credential + "\n" + owner.Account + "\n" + model)
	add := func(blocks gjson.Result) {
		for _, block := range blocks.Array() { // a string counts as one block
			block.ForEach(func(key, value gjson.Result) bool {
				if key.Str != cacheControl && key.Str != "type" { // "text" hashes like {"type":"text","text":"text"}
					h.WriteString(value.Raw)
				}
				return true
			})
			tokens += readPrompt([]byte(block.Raw)).input
			prefixes = append(prefixes, prefix{h.Sum64(), tokens, cacheLifeOf(block)})
		}
	}
	root := gjson.Parse(body)
	add(root.Get("tools"))
	add(root.Get("system"))
	for _, message := range root.Get("messages").Array() {
		add(message.Get("content"))
	}
	if life := cacheLifeOf(root); life > 0 && len(prefixes) > 0 { // a mark at the top is for the last block
		prefixes[len(prefixes)-1].life = life
	}
	return prefixes
}

func cacheLifeOf(block gjson.Result) time.Duration {
	switch mark := block.Get(cacheControl); {
	case !block.IsObject() || !mark.IsObject():
		return 0
	case mark.Get("ttl").Str == "1h":
		return longCacheLife
	}
	return cacheLife
}
