package redisstore

import (
	_ "embed"

	"github.com/redis/go-redis/v9"
)

// Lua in Redis has no imports, so a script is its libraries followed by its body.
var (
	//go:embed lua/state.lua
	stateLua string
	//go:embed lua/holds.lua
	holdsLua string
	//go:embed lua/limits.lua
	limitsLua string
	//go:embed lua/learned.lua
	learnedLua string
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/take.lua
	takeLua string
	//go:embed lua/settle.lua
	settleLua string
	//go:embed lua/renew.lua
	renewLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/probe.lua
	probeLua string
	//go:embed lua/forget.lua
	forgetLua string

	takeScript   = newScript(stateLua + holdsLua + limitsLua + learnedLua + lineLua + takeLua)
	settleScript = newScript(stateLua + holdsLua + limitsLua + learnedLua + settleLua)
	renewScript  = newScript(stateLua + holdsLua + renewLua)
	bucketScript = newScript(bucketLua)
	probeScript  = newScript(probeLua)
	forgetScript = newScript(forgetLua)
)

type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }
